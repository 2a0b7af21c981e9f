// How a chat's stream fares while the same agent transcribes, through MQTT and on real weights. Run nothing else meanwhile.
//
//     npx tsx test/bench/chat-beside-speech.ts [SPEECH_MODEL]
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { HexlingClient } from '../../agent/index.js';
import { packagePath } from '../../agent/util/package-path.js';
import { joined, SPEECH, samplesOf, wavOf } from '../support/audio.js';
import { freePort } from '../support/mosquitto.js';
import { until } from '../support/observer.js';
import { realModel } from '../support/real-model.js';

const models = [await realModel(), await realModel('Q8_0', process.argv[2] ?? 'whisper-base')];
const [state, port] = [mkdtempSync(join(tmpdir(), 'hexling-bench-')), await freePort()];
const flags = [
  '--threads',
  '2',
  '--placement',
  'cpu',
  '--state-dir',
  state,
  ...models.map((path) => `--model=${path}`),
];
const env = { ...process.env, HEXLING_MQTT_EMBEDDED_PORT: `${port}` };
const agent = spawn(process.execPath, [packagePath('dist/agent/cli/main.js'), 'serve', ...flags], { env });
process.on('exit', () => agent.kill());
let log = '';
agent.stderr.on('data', (text) => (log += text));
await until(() => log.includes('"Ready"'));
const client = await HexlingClient.connect({ broker: `mqtt://127.0.0.1:${port}` });

async function chat(name: string): Promise<void> {
  const times: number[] = [];
  const prompt = { prompt: 'Write a long story about a lighthouse.', max_tokens: 128, temperature: 0 };
  const { timings } = await client.ask(prompt, { onText: () => times.push(performance.now()) });
  const pause = Math.max(...times.slice(1).map((time, index) => time - times[index]));
  console.log(`${name}: ${timings.decode_tps} tokens/s, and at most ${Math.round(pause)} ms between two deltas`);
}

await client.ask({ prompt: 'Hi', max_tokens: 4 });
await chat('Alone');
const [cancel, audio] = [new AbortController(), wavOf(joined(Array(45).fill(await samplesOf(SPEECH.english))))];
let heard = -1;
const transcript = client.transcribe(audio, { signal: cancel.signal, onProgress: (seconds) => (heard = seconds) });
await until(() => heard >= 0);
await chat('Beside a transcription');
cancel.abort();
if ((await transcript).finish_reason !== 'cancelled') throw new Error('the transcription ended before the chat');
console.log(`Meanwhile, ${Math.round(heard)} s of audio were transcribed`);
await client.close();
agent.kill();
await once(agent, 'exit');
rmSync(state, { recursive: true });

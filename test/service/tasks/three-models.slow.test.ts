// A chat model, Whisper and an embedder on one `hexling serve`, with real engines, asked as users ask.
import { execFile } from 'node:child_process';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { describe, expect, it, onTestFinished } from 'vitest';
import { packagePath } from '../../../agent/util/package-path.js';
import { testBroker, testClient, testObserver } from '../../support/agent.js';
import { joined, SPEECH, samplesOf, wavOf, wordErrors } from '../../support/audio.js';
import { runCli, runCliJson, scratchFolder, startCli } from '../../support/cli.js';
import { tinyEmbedder } from '../../support/embedders.js';
import { faultyEnvironment } from '../../support/faulty-plugin.js';
import { generateModel } from '../../support/generated-model.js';
import { MOSQUITTO } from '../../support/mosquitto.js';
import { until } from '../../support/observer.js';
import { realModel } from '../../support/real-model.js';
import { spoken } from '../../support/scripted-tasks.js';
import { tinyWhisper } from '../../support/whisper.js';

async function scene(models: string[], placement = 'cpu') {
  const { url } = await testBroker();
  const state = scratchFolder();
  async function serve(env = {}) {
    const settings = ['--device-id', 'd1', '--threads', '1', '--placement', placement, '--state-dir', state];
    const agent = startCli(['serve', '--broker', url, ...settings, ...models.flatMap((each) => ['--model', each])], {
      env,
    });
    onTestFinished(() => void agent.child.kill('SIGKILL'));
    await until(() => agent.output.stderr.includes('"Ready"') || agent.child.exitCode !== null, 280_000);
    expect(agent.child.exitCode, agent.output.stderr).toBeNull();
    return agent;
  }
  return { url, serve, media: () => readdirSync(join(state, 'devices/d1/media')) };
}

describe.skipIf(!MOSQUITTO)('one agent with three models', () => {
  it('streams a chat beside a long transcription, and loses no request to a killed plugin or agent', async () => {
    const models = [
      await generateModel({ family: 'llama', type: 'Q8_0' }),
      await tinyWhisper(scratchFolder()),
      await tinyEmbedder(scratchFolder()),
    ];
    const { url, serve, media } = await scene(models, 'faulty');
    const observer = await testObserver(url, {}, 'hexling/replies/#');
    const client = await testClient({ broker: url });
    const first = await serve(faultyEnvironment({ fault: 'crash', at: 3 }));
    const speech = await samplesOf(SPEECH.english);
    const recording = { audio: wavOf(joined(Array(20).fill(speech))), language: 'en' };
    const texts = Array.from({ length: 200 }, (_, index) => `The pump number ${index} runs.`);
    const question = { prompt: 'Hi', max_tokens: 40, temperature: 0 };

    let progress = 0;
    const transcript = client.transcribe({ id: 'long', ...recording }, { onProgress: (done) => (progress = done) });
    await until(() => observer.heard.some(({ body }) => body.type === 'progress'));
    const [answer, vectors] = await Promise.all([client.ask(question), client.embed(texts)]);
    await until(() => progress > 0);
    expect(observer.finals('long')).toEqual([]);
    expect(first.output.stderr).toContain('"backend_fault"');

    // Straight to the broker, so that only the journal can bring them back.
    const late = {
      embed: { input: Array(10).fill(texts).flat(), encoding_format: 'base64' },
      prompt: { ...spoken(wavOf(speech)), max_tokens: 4 },
    };
    for (const [id, body] of Object.entries(late)) {
      await observer.publish(`hexling/devices/d1/${id}`, {
        id,
        ...body,
        reply_to: 'hexling/replies/late',
        acknowledge: true,
      });
    }
    await until(() => observer.on('hexling/replies/late').filter(({ type }) => type === 'accepted').length === 2);
    first.child.kill('SIGKILL');
    await first.exited;
    expect(observer.finals('long')).toEqual([]);

    await serve(faultyEnvironment());
    const { segments } = await transcript;
    expect(await observer.final('embed')).toMatchObject({ type: 'done', finish_reason: 'stop' });
    expect(await observer.final('prompt')).toMatchObject({ type: 'done', transcripts: [expect.any(String)] });
    expect(media()).toEqual([]);
    expect((await client.transcribe(recording)).segments).toEqual(segments);
    expect((await client.ask(question)).text).toBe(answer.text);
    expect((await client.embed(texts)).embeddings).toEqual(vectors.embeddings);
  });

  it('answers the commands and the examples, on real weights', async ({ skip }) => {
    const models: string[] = [];
    for (const name of [undefined, 'whisper-tiny', 'all-minilm-l6-v2'])
      models.push((await realModel('Q8_0', name)) ?? skip());
    const { url, serve } = await scene(models);
    await serve();
    const options = { env: { HEXLING_BROKER: url, HEXLING_MODEL: models[0] } };
    const { path, text: said } = SPEECH.english;

    const [here, there] = [
      await runCliJson(['embed', 'a', 'b', '--model', models[2], '--placement', 'cpu']),
      await runCliJson(['embed', 'a', '-'], { ...options, input: 'b\n' }),
    ];
    expect(there).toMatchObject({ embeddings: here.embeddings, usage: here.usage, device: 'd1' });
    const subtitles = await runCli(['transcribe', '-', '--format', 'srt'], { ...options, input: readFileSync(path) });
    expect(subtitles.stdout).toMatch(/^1\n00:00:00,000 --> .*\nPlease open/);
    const { transcripts } = await runCliJson(['ask', '--audio', path, '--max-tokens', '2'], options);
    expect(wordErrors(transcripts[0], said)).toBeLessThanOrEqual(1);

    const run = async (name: string, ...args: string[]) =>
      (await promisify(execFile)(process.execPath, [packagePath('examples', name), ...args], options)).stdout;
    expect(JSON.parse(await run('voice-command.mjs', path))).toEqual({
      heard: transcripts[0],
      action: expect.any(String),
      valve: expect.any(String),
    });
    const folder = scratchFolder();
    writeFileSync(join(folder, 'door.md'), 'The door locks at night.\r\n\r\nIts key is blue.');
    writeFileSync(join(folder, 'pump.txt'), 'Change the oil of the pump every 500 hours.');
    expect(await run('ask-folder.mjs', folder, 'When is the oil changed?')).toMatch(/500 hours.*From: pump.txt/s);
  });
});

it.each([
  [['embed', 'a', '--placement', 'cpu'], 2, '--placement is for a model that runs here'],
  [['embed', 'a', ''], 1, 'input[1] is empty'],
  [['ask'], 2, 'give text, --audio or --image'],
  [['ask', '--audio', packagePath('README.md')], 1, 'not WAV'],
])('refuses %j before it connects', async (args, status, cause) => {
  expect(await runCli(args)).toMatchObject({ status, stderr: expect.stringContaining(cause) });
});

import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Command } from 'commander';
import { RANGES } from '../engine/request.js';
import { Conversation, chat } from './chat.js';
import { addEngineOptions, type EngineFlags, inRange, modelPathFrom, wholeNumber } from './options.js';
import { printNote } from './output.js';

interface DemoFlags extends EngineFlags {
  readonly maxTokens?: number;
  readonly temperature: number;
}

const QUESTION = 'What is the capital of France, and what is it known for?';

/** The demo shares only models with a real agent on this machine: its journal is temporary and its port a free one. */
async function demo(words: string[], flags: DemoFlags): Promise<void> {
  const model = await modelPathFrom(flags);
  const [{ HexlingClient }, { loadConfig }, { startAgent }] = await Promise.all([
    import('../operator/client/client.js'),
    import('../service/config/load.js'),
    import('../service/start.js'),
  ]);
  const scratch = mkdtempSync(join(tmpdir(), 'hexling-demo-'));
  process.on('exit', () => rmSync(scratch, { recursive: true, force: true }));
  process.once('SIGINT', () => process.exit(1)).once('SIGTERM', () => process.exit(1));

  const { threads, context, placement, activations } = flags;
  const engine = { model, threads, context, placement, prefill_placement: flags.prefillPlacement, activations };
  const config = await loadConfig({
    env: {},
    flags: {
      ...engine,
      kv_type: flags.kvType,
      device_id: 'demo',
      state_dir: scratch,
      mqtt: { embedded_port: 0 },
      log: { level: 'error' },
    },
  });
  const { agent, loadModels } = await startAgent(config);
  agent.events.on('event', (event) => printNote(event.message));
  await loadModels();
  await agent.link.whenOnline();
  const broker = agent.link.settings.url;
  const client = await HexlingClient.connect({ broker });
  try {
    const question = words.join(' ') || QUESTION;
    const conversation = new Conversation(client, { max_tokens: flags.maxTokens, temperature: flags.temperature });
    printNote(`Asking over MQTT, on hexling/groups/all/prompt at ${broker}\n\n> ${question}`);
    await conversation.ask(question);
    if (process.stdin.isTTY && process.stdout.isTTY) await chat(conversation);
  } finally {
    await client.close();
    await agent.stop();
  }
}

export function register(program: Command): void {
  const command = program
    .command('demo')
    .description('fetch a model, start a broker and an agent, and ask it over MQTT; on a terminal, go on as a chat')
    .argument('[text...]', 'the first prompt')
    .option('--max-tokens <n>', 'the longest answer', wholeNumber(1))
    .option('--temperature <t>', '0 always takes the likeliest token', inRange(RANGES.temperature), 0.2);
  addEngineOptions(command).action(demo);
}

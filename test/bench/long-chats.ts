// Milliseconds from messages to token ids under `truncation`, by the number of turns: long-chats.ts TEMPLATE.jinja...
import { readFileSync } from 'node:fs';
import { cpus } from 'node:os';
import { basename } from 'node:path';
import { PromptEncoder } from '../../agent/engine/prompt-encoder.js';
import { ggufValue, Metadata } from '../../agent/model/gguf/metadata.js';
import { median } from '../../agent/util/median.js';
import { packagedMetadata } from '../support/vocabularies.js';

const CONTEXT = 4096;
const vocabulary = packagedMetadata('qwen2');

function chatOf(turns: number) {
  const turn = (at: number) => [
    { role: 'user', content: `What does sensor ${at} in the north hall say about the temperature?` },
    { role: 'assistant', content: `It reads ${at % 40} degrees, which is usual for this time of the day.` },
  ];
  const system = { role: 'system', content: 'Be brief.' };
  return [system, system, ...Array.from({ length: turns }, (_, at) => turn(at)).flat(), turn(turns)[0]];
}

function timeOf(work: () => void): string {
  const times = Array.from({ length: 7 }, () => {
    const since = process.cpuUsage();
    work();
    return process.cpuUsage(since).user / 1000;
  });
  return median(times).toFixed(0);
}

console.log(`${cpus()[0].model}, Node ${process.versions.node}, a context of ${CONTEXT}`);
for (const path of process.argv.slice(2)) {
  const template = ggufValue.string(readFileSync(path, 'utf8'));
  const metadata = new Metadata(new Map([...vocabulary, ['tokenizer.chat_template', template]]), path);
  const prompts = new PromptEncoder({ gguf: { metadata }, context: CONTEXT, vocabSize: Infinity });
  for (const turns of [10, 100, 1000, 10_000]) {
    const messages = chatOf(turns);
    const truncated = timeOf(() => prompts.encode({ messages: prompts.truncate(messages, {}) }));
    const whole = timeOf(() => {
      try {
        prompts.encode({ messages });
      } catch (error) {
        if (error.code !== 'context_exceeded') throw error;
      }
    });
    console.log(`${basename(path)}, ${turns} turns: ${truncated} ms truncated, ${whole} ms whole or refused`);
  }
}

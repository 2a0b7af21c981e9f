// Our side: hexling.mjs MODEL THREADS. Asks about each file that a line of stdin names, as rival.py does.
import '../../../dist/agent/backend/cpu/unchecked-kernels.js';
import { readFileSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { openEngine } from '../../../dist/agent/engine/engine.js';

const [modelPath, threads] = process.argv.slice(2);
const engine = await openEngine({ modelPath, threads: Number(threads), placement: 'cpu', parallel: 1 });
console.log('{}');
for await (const path of createInterface(process.stdin)) {
  const messages = [
    { role: 'user', content: 'What is this?', parts: [{ data: readFileSync(path), detail: 'high' }, 'What is this?'] },
  ];
  const { promptTokens, timings } = await engine.generate({ prompt: { messages }, maxTokens: 1 });
  console.log(JSON.stringify({ tokens: promptTokens.length, imageMs: timings.imageMs }));
}
await engine.close();

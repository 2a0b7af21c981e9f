// Our side: hexling.mjs MODEL THREADS. Transcribes each file that a line of stdin names, as rivals.py does.
import '../../../dist/agent/backend/cpu/unchecked-kernels.js';
import { createInterface } from 'node:readline';
import { openEngine } from '../../../dist/agent/engine/engine.js';

const engine = await openEngine({ modelPath: process.argv[2], threads: Number(process.argv[3]), placement: 'cpu' });
console.log('"loaded"');
for await (const path of createInterface(process.stdin)) {
  console.log(JSON.stringify((await engine.transcribe({ audio: { path }, language: 'en' })).text));
}
await engine.close();

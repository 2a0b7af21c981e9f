// What `model push` measures of a chat model, whole and with parts of its file zeroed. docs/updates.md has the results.
//
//     npx tsx test/bench/judge.ts MODEL [MEGABYTES...]
import { closeSync, copyFileSync, mkdtempSync, openSync, rmSync, statSync, writeSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { judge } from '../../agent/operator/push/judge.js';

const [model, ...sizes] = process.argv.slice(2);
const folder = mkdtempSync(join(tmpdir(), 'hexling-judge-'));
const damaged = join(folder, 'damaged.gguf');
console.log('whole:', (await judge(model, 'chat')).finding);
for (const bytes of sizes.map((megabytes) => 1e6 * Number(megabytes))) {
  for (const share of [0.1, 0.3, 0.5, 0.7]) {
    copyFileSync(model, damaged);
    const file = openSync(damaged, 'r+');
    writeSync(file, Buffer.alloc(bytes), 0, bytes, Math.round(share * statSync(model).size));
    closeSync(file);
    const { finding } = await judge(damaged, 'chat').catch((error) => ({ finding: error.message }));
    console.log(`${bytes / 1e6} MB zeroed from ${100 * share}%:`, finding);
  }
}
rmSync(folder, { recursive: true });

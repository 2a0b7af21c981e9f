// Peak memory on a generated 9B model, which needs several WebAssembly memories. It writes a 5.3 GB file to the test cache.
// Run: npx tsx test/bench/large-model.ts
import { execFileSync } from 'node:child_process';
import { printTable } from '../../agent/cli/output.js';
import { stateBytes } from '../../agent/model/layer.js';
import { openModel } from '../../agent/model/model.js';
import { packagePath } from '../../agent/util/package-path.js';
import { generateModel, REAL_SHAPES } from '../support/generated-model.js';

/** One whole chunk, so that all the scratch memory is touched. */
const PREFILL = 128;

const path = await generateModel({ ...REAL_SHAPES['Qwen3.5-9B'], mix: 'Q4_0' });
const { fileBytes, layers } = await openModel(path);
const work = ['--prefill', `${PREFILL}`, '--decode', '4', '--repeat', '1', '--placement', 'cpu', '--json'];
const command = [packagePath('dist/agent/cli/main.js'), 'bench', '--model', path, ...work];
const record = JSON.parse(execFileSync(process.execPath, command, { encoding: 'utf8' }));
const cacheBytes = layers.reduce((sum, layer) => sum + stateBytes(layer, PREFILL), 0);
printTable([
  ['file', `${Math.round(fileBytes / 1e6)} MB`],
  ['cache in use', `${Math.round(cacheBytes / 1e6)} MB`],
  ['peak memory', `${record.peak_rss_mb} MB`],
  ['peak ÷ (file + cache)', ((record.peak_rss_mb * 1e6) / (fileBytes + cacheBytes)).toFixed(3)],
]);

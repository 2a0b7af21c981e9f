// Time, memory and the longest stall of the event loop while converting the default model: npx tsx test/bench/convert.ts [TYPE]
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { packagePath } from '../../agent/util/package-path.js';
import { realModelFolder } from '../support/real-model.js';
import { CACHE } from '../support/requirements.js';

// The compiled code, as users run it.
const { convertModel } = await import(packagePath('dist/agent/model/convert/convert.js'));
const folder = await realModelFolder();
if (!folder) process.exit(1);

const out = join(CACHE, 'converted.gguf');
const delays = monitorEventLoopDelay({ resolution: 1 });
delays.enable();
const began = performance.now();
await convertModel(folder, out, process.argv[2] ?? 'Q8_0');
const seconds = (performance.now() - began) / 1e3;
console.log({ seconds, peakMegabytes: process.resourceUsage().maxRSS / 1e3, longestStallMs: delays.max / 1e6 });
rmSync(out);

// Runs under qemu: depth.mjs SETUP. Counts the CPU back end's decode at a depth. The cache is never filled, which would
// take hours here: the kernels run the same instructions whatever it holds.
import '../../../dist/agent/backend/cpu/unchecked-kernels.js';
import { CpuBackend } from '../../../dist/agent/backend/cpu/cpu-backend.js';
import { openModel } from '../../../dist/agent/model/model.js';
import { closeWindow, openWindow } from './window.mjs';

const { modelPath, depth, kvType } = JSON.parse(process.argv[2]);
const context = depth + 16;
const { layers } = await openModel(modelPath, { context, kvType });
const backend = new CpuBackend();
await backend.open({ context, slots: 1, maxRows: 1, maxOutputs: 1, threads: 1, activations: 'int8' });
for (const layer of layers) await backend.load(layer);

const step = { first: layers[0].id, last: layers.at(-1).id, input: new Float32Array(0), topK: 1 };
const rows = { slots: Int32Array.of(0), tokens: Int32Array.of(1000), outputs: Int32Array.of(0) };
const decodeAt = (position) => backend.run({ ...step, ...rows, positions: Int32Array.of(position) });
await decodeAt(depth - 1);
openWindow(`decode at ${depth}`, 1);
await decodeAt(depth);
closeWindow();
process.exit();

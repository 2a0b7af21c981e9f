// Starts as on an arm64 board. Prints how other modules fare when they overstep, then oversteps with a kernel.
import { once } from 'node:events';
import { writeSync } from 'node:fs';
import { isMainThread, parentPort, Worker, workerData } from 'node:worker_threads';

/** (memory 1 2), and the functions `load` and `store` of an address, and `recurse`. A custom section makes it unique. */
function moduleBytes(mark) {
  const exported = (name, index) => [name.length, ...Buffer.from(name), 0, index];
  const section = (id, ...body) => [id, body.length, ...body];
  // biome-ignore format: a section a line
  return Uint8Array.from([
    0, 0x61, 0x73, 0x6d, 1, 0, 0, 0,
    ...section(1, 1, 0x60, 1, 0x7f, 1, 0x7f),
    ...section(3, 3, 0, 0, 0),
    ...section(5, 1, 1, 1, 2),
    ...section(7, 3, ...exported('load', 0), ...exported('store', 1), ...exported('recurse', 2)),
    ...section(10, 3, 7, 0, 0x20, 0, 0x28, 2, 0, 0x0b, 11, 0, 0x20, 0, 0x20, 0, 0x36, 2, 0, 0x20, 0, 0x0b, 6, 0, 0x20, 0, 0x10, 2, 0x0b),
    ...section(0, 1, 0x41 + mark),
  ]);
}

const BEYOND = 65536;

function outcome(action) {
  try {
    action();
    return 'nothing';
  } catch (error) {
    return error.name;
  }
}

function overstep(module) {
  const { load, store, recurse } = new WebAssembly.Instance(module).exports;
  return [load, store, recurse].map((call) => outcome(() => call(BEYOND))).join();
}

async function inThread(module) {
  const [result] = await once(new Worker(new URL(import.meta.url), { workerData: module, execArgv: [] }), 'message');
  return result;
}

if (isMainThread) {
  Object.defineProperty(process, 'arch', { value: 'arm64' });
  // Created before the kernels, and compiled after them, at the first call.
  const earlier = new WebAssembly.Module(moduleBytes(0));
  await import('../../../dist/agent/backend/cpu/unchecked-kernels.js');
  const others = [overstep(earlier), overstep(new WebAssembly.Module(moduleBytes(1)))];

  const { compileKernels, instantiateKernels } = await import('../../../dist/agent/backend/cpu/kernels.js');
  const memory = new WebAssembly.Memory({ initial: 1, maximum: 2, shared: true });
  const kernels = instantiateKernels(compileKernels('plain'), memory);
  const beside = inThread(undefined);
  kernels.scale(4096, 8192, 4, 1);
  others.push(await beside, overstep(await WebAssembly.compile(moduleBytes(2))));
  others.push(await inThread(new WebAssembly.Module(moduleBytes(3))));
  writeSync(1, `${others.join('\n')}\n`);
  writeSync(1, `kernel: ${outcome(() => kernels.scale(BEYOND, 8192, 4, 1))}\n`);
} else {
  parentPort.postMessage(overstep(workerData ?? new WebAssembly.Module(moduleBytes(4))));
}

// How fast this many threads can read memory, in two ways: a plain loop in WebAssembly, and the C library's memcmp,
// which has the processor's widest vectors and walks two streams.
import { once } from 'node:events';
import { isMainThread, parentPort, Worker, workerData } from 'node:worker_threads';

const BYTES = 2 ** 29;
const PASSES = 4;

const fourVectors = [0, 16, 32, 48].map((offset) => `(v128.load offset=${offset} (local.get $at))`);
const PLAIN_READ = `(module
  (import "env" "memory" (memory 1))
  (func (export "read") (result i32) (local $at i32) (local $sum v128)
    (loop $line
      (local.set $sum (v128.xor (local.get $sum) ${fourVectors.reduce((a, b) => `(v128.xor ${a} ${b})`)}))
      (br_if $line (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 64))) (i32.const ${BYTES}))))
    (v128.any_true (local.get $sum))))`;

export let run;

if (isMainThread) {
  const { default: binaryen } = await import('assemblyscript/binaryen');
  const module = new WebAssembly.Module(binaryen.parseText(PLAIN_READ).emitBinary());
  const workers = Array.from(
    { length: JSON.parse(process.argv[2]).threads },
    () => new Worker(new URL(import.meta.url), { workerData: module }),
  );
  const replies = () => Promise.all(workers.map((worker) => once(worker, 'message')));
  const rateOf = async (way) => {
    for (const worker of workers) worker.postMessage(way);
    return (await replies()).reduce((sum, [rate]) => sum + rate, 0);
  };
  await replies();
  // The optimizing compiler takes over after a first call.
  await rateOf('plain');
  run = async () => ({ plain_read: await rateOf('plain'), memcmp: await rateOf('memcmp') });
} else {
  const memory = new WebAssembly.Memory({ initial: BYTES / 65536 });
  const bytes = Buffer.from(memory.buffer).fill(1);
  const ways = {
    plain: new WebAssembly.Instance(workerData, { env: { memory } }).exports.read,
    memcmp: () => bytes.compare(bytes, 0, BYTES / 2, BYTES / 2, BYTES),
  };
  parentPort.on('message', (way) => {
    const start = performance.now();
    for (let pass = 0; pass < PASSES; pass++) ways[way]();
    parentPort.postMessage((PASSES * BYTES * 1000) / (performance.now() - start));
  });
  parentPort.postMessage('ready');
}

/** Chooses the memory for graphs' buffers: shared with the NPU where that is seen to work, else ordinary. */
import { messageOf } from '../../../agent/errors.js';
import type { Compiler } from './compiler.js';
import { hasFastRpc } from './device.js';
import type { Arithmetic } from './graph/arithmetic.js';
import { type Coding, decoderFor, elementsOf, encoderFor } from './graph/coding.js';
import { Memory, portBytes } from './ort/memory.js';
import type { Settings } from './ort/options.js';
import type { Provider } from './ort/provider.js';

const PROBE_SHAPE = [1, 64];
const PROBE_RANGE = 16;

export function memorySettings(shared: boolean): Settings {
  return shared ? { enable_htp_shared_memory_allocator: '1' } : {};
}

/** The allocator belongs to a session, and KV caches outlive graphs, so a small graph stays loaded to own it. */
async function openSharedMemory(provider: Provider, compiler: Compiler, math: Arithmetic): Promise<Memory> {
  const { graph } = math;
  const input = math.input('input', PROBE_SHAPE, PROBE_RANGE, true);
  math.output('output', PROBE_SHAPE, math.apply('Add', [input, input], PROBE_RANGE), true);
  const session = await compiler.load(graph, memorySettings(true));
  const memory = new Memory(provider.api, session);
  const buffers = graph.ports.map((port) => memory.allocate(portBytes(port)));
  const binding = memory.bind(session, graph.ports, (port) => buffers[graph.ports.indexOf(port)]);
  const coding = graph.ports[0] as Coding;
  const [given, doubled] = buffers.map(({ bytes }) => elementsOf(coding, bytes));
  const [encode, decode] = [encoderFor(coding), decoderFor(coding)];
  // Twice, and after binding: a runtime that copies once, or a stale cache line, would pass a single run.
  for (const value of [3, 5]) {
    given.fill(encode(value));
    provider.run(session, binding.handle);
    if (!doubled.every((result) => Math.abs(decode(result) - 2 * value) < 0.1))
      throw new Error('the NPU does not see what is written to it');
  }
  return memory;
}

export async function openMemory(provider: Provider, compiler: Compiler, math: Arithmetic): Promise<Memory> {
  if (!hasFastRpc()) return new Memory(provider.api);
  return openSharedMemory(provider, compiler, math).catch((error) => {
    console.error(`Shared memory is not available, so buffers are copied at each run: ${messageOf(error)}`);
    return new Memory(provider.api);
  });
}

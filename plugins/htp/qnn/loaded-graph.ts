/** A split's graph on the NPU, with its buffers, made once, and a binding per slot, made once. */
import { HexlingError } from '../../../agent/errors.js';
import { floatToHalf } from '../../../agent/model/quant/half.js';
import { fillRotation } from './graph/rotation.js';
import { PORTS, type SplitGraph } from './graph/split-graph.js';
import type { CachePart } from './kv-cache.js';
import type { Pointer } from './ort/ffi.js';
import { type Binding, type Memory, type NativeBuffer, portBytes } from './ort/memory.js';
import type { Provider } from './ort/provider.js';

/** Finite, and still finite with any sane score added. */
const MASKED = floatToHalf(-30_000);
/** The NPU's 16-bit floats have no infinity: what overflows comes back as this, and would pass for a number. */
const SATURATED = 131_008;

/** Consecutive rows of one sequence. */
export interface Span {
  readonly slot: number;
  readonly positions: Int32Array;
  readonly input: Float32Array;
  /** Counted from the span's first row. */
  readonly outputs: Int32Array;
}

type ArrayType<T> = new (buffer: ArrayBufferLike) => T;

export class LoadedGraph {
  private readonly buffers = new Map<string, NativeBuffer>();
  private readonly bindings: Binding[];

  constructor(
    private readonly provider: Provider,
    private readonly memory: Memory,
    private readonly session: Pointer,
    readonly graph: SplitGraph,
    private readonly cache: readonly CachePart[],
  ) {
    const pasts = new Map(cache.map((part, index) => [PORTS.past(index), part]));
    for (const port of graph.ports) {
      if (!pasts.has(port.name)) this.buffers.set(port.name, memory.allocate(portBytes(port)));
    }
    this.bindings = Array.from({ length: cache[0]?.slots.length ?? 1 }, (_, slot) =>
      memory.bind(session, graph.ports, ({ name }) => pasts.get(name)?.slots[slot] ?? this.buffer(name)),
    );
  }

  /** One execution. Writes the rows of `span.outputs` to `output`. */
  run(span: Span, output: Float32Array): void {
    const { slot, positions, outputs } = span;
    const { rows, headRows } = this.graph.shape;
    this.fillInputs(span);
    this.provider.run(this.session, this.bindings[this.cache.length > 0 ? slot : 0].handle);
    // Only the real rows, so padding never enters the cache.
    for (const [index, { slots, positionBytes }] of this.cache.entries()) {
      const fresh = this.buffer(PORTS.fresh(index)).bytes.subarray(0, positions.length * positionBytes);
      slots[slot].bytes.set(fresh, positions[0] * positionBytes);
    }
    const results = this.view(PORTS.output, Float32Array);
    const width = results.length / (headRows ?? rows);
    for (const [index, row] of outputs.entries()) {
      const start = (headRows ? index : row) * width;
      const values = results.subarray(start, start + width);
      if (values.some((value) => Math.abs(value) >= SATURATED)) {
        throw new HexlingError(
          'backend_failed',
          "the model's values overflow 16-bit floats; place these layers elsewhere",
        );
      }
      output.set(values, index * width);
    }
  }

  release(): void {
    for (const binding of this.bindings) binding.release();
    this.provider.api.release('Session', this.session);
    for (const buffer of this.buffers.values()) this.memory.free(buffer);
  }

  private fillInputs({ positions, input, outputs }: Span): void {
    const { rows, past, headRows } = this.graph.shape;
    this.view(PORTS.input, Float32Array).fill(0, input.length).set(input);
    if (headRows) this.view(PORTS.headRows, Int32Array).fill(0).set(outputs);
    for (const [index, op] of this.graph.rotations.entries()) {
      const [cosines, sines] = [PORTS.cosines, PORTS.sines].map((port) => this.view(port(index), Uint16Array));
      fillRotation(op, positions, cosines, sines);
    }
    if (past === 0) return;
    // A row sees the cache so far and the rows up to itself. Padding comes last, so no real row sees it.
    const mask = this.view(PORTS.mask, Uint16Array).fill(MASKED);
    for (let row = 0, at = 0; row < rows; row++, at += past + rows) {
      mask.fill(0, at, at + positions[0]).fill(0, at + past, at + past + row + 1);
    }
  }

  private buffer(port: string): NativeBuffer {
    return this.buffers.get(port) as NativeBuffer;
  }

  private view<T>(port: string, Type: ArrayType<T>): T {
    return new Type(this.buffer(port).bytes.buffer);
  }
}

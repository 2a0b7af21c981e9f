/** A split's graph on the NPU, with its buffers, made once, and a binding per slot, made once. */
import { sideColumns } from '../../../agent/backend/side-input.js';
import type { Layer } from '../../../agent/model/ops.js';
import type { ConvHistory } from './conv-history.js';
import { type Coding, decoderFor, elementsOf, encoderFor, isWithin } from './graph/coding.js';
import { markSeen, type View } from './graph/mask.js';
import { PORTS } from './graph/ports.js';
import { rotationTables } from './graph/rotation.js';
import type { SplitGraph } from './graph/split-graph.js';
import type { HeldState } from './held-state.js';
import type { CachePart } from './kv-cache.js';
import type { Pointer } from './ort/ffi.js';
import { type Binding, type Memory, type NativeBuffer, portBytes } from './ort/memory.js';
import type { Provider } from './ort/provider.js';
import type { Span } from './spans.js';

export class LoadedGraph {
  private readonly ports = new Map<string, { buffer: NativeBuffer; coding: Coding }>();
  private readonly bindings: Binding[];
  /** By the port that gives their new rows. */
  private readonly additions: ReadonlyMap<string, CachePart>;
  private readonly histories: readonly ConvHistory[];

  constructor(
    private readonly provider: Provider,
    private readonly memory: Memory,
    private readonly session: Pointer,
    readonly graph: SplitGraph,
    heldBy: (layerId: number) => HeldState,
  ) {
    const { ports } = graph.onnx;
    const caches = graph.attention.caches.map((use) => ({ ...use, held: heldBy(use.layerId).cache.parts[use.part] }));
    const pasts = new Map(caches.map(({ layerId, part, held }) => [PORTS.past(layerId, part), held]));
    const own = caches.filter(({ isOwn }) => isOwn);
    this.additions = new Map(own.map(({ layerId, part, held }) => [PORTS.fresh(layerId, part), held]));
    this.histories = graph.layers.flatMap(({ id }) => heldBy(id).histories);
    for (const port of ports.filter(({ name }) => !pasts.has(name))) {
      this.ports.set(port.name, { buffer: memory.allocate(portBytes(port)), coding: port as Coding });
    }
    this.bindings = Array.from({ length: caches[0]?.held.slots.length ?? 1 }, (_, slot) =>
      memory.bind(session, ports, ({ name }) => pasts.get(name)?.slots[slot] ?? this.port(name).buffer),
    );
  }

  /**
   * One execution, which writes the rows of `span.outputs` to `output`. If a value leaves its range, it changes nothing,
   * and returns the first layer in which one did.
   */
  run(span: Span, output: Float32Array): Layer | undefined {
    const { slots, positions, input, outputs } = span;
    const { rows, headRows } = this.graph.shape;
    if (!this.fits(PORTS.input, input)) return this.graph.layers[0];
    for (const [index, history] of this.histories.entries()) {
      const earlier = history.before(slots[0], positions[0]);
      if (!this.fits(PORTS.earlier(index), earlier)) return this.graph.convolving[index];
      this.write(PORTS.earlier(index), earlier);
    }
    for (const [index, { layer, op }] of this.graph.sides.entries()) {
      const columns = sideColumns(op, span.side, positions.length);
      if (!this.fits(PORTS.side(index), columns)) return layer;
      this.write(PORTS.side(index), columns);
    }
    this.fillInputs(span);
    this.provider.run(this.session, this.bindings[this.bindings.length > 1 ? slots[0] : 0].handle);
    const clipped =
      this.clippedIn(PORTS.watched, positions.length) ?? this.clippedIn(PORTS.headWatched, outputs.length);
    if (clipped) return clipped;
    // Only the real rows, so padding never enters the state.
    for (const [port, part] of this.additions) {
      const fresh = new Uint16Array(this.port(port).buffer.bytes.buffer, 0, positions.length * part.width);
      part.write(slots[0], positions[0], fresh);
    }
    for (const [index, history] of this.histories.entries()) {
      const port = PORTS.latest(index);
      const latest = this.elements(port).subarray(0, positions.length * history.channels);
      history.append(slots[0], positions[0], latest, decoderFor(this.port(port).coding));
    }
    const [results, decode] = [this.elements(PORTS.output), decoderFor(this.port(PORTS.output).coding)];
    const width = results.length / (headRows ?? rows);
    for (const [index, row] of outputs.entries()) {
      const start = (headRows ? index : row) * width;
      for (let at = 0; at < width; at++) output[index * width + at] = decode(results[start + at]);
    }
  }

  release(): void {
    for (const binding of this.bindings) binding.release();
    this.provider.api.release('Session', this.session);
    for (const { buffer } of this.ports.values()) this.memory.free(buffer);
  }

  private fits(port: string, values: Float32Array): boolean {
    const { coding } = this.port(port);
    return values.every((value) => isWithin(coding, value));
  }

  private clippedIn(port: string, rows: number): Layer | undefined {
    const watches = this.graph.watches.get(port);
    if (!watches) return undefined;
    const [peaks, decode] = [this.elements(port), decoderFor(this.port(port).coding)];
    return watches.find(({ limit }, index) => {
      for (let row = 0; row < rows; row++) if (!(decode(peaks[row * watches.length + index]) < limit)) return true;
      return false;
    })?.layer;
  }

  private fillInputs(span: Span): void {
    this.write(PORTS.input, span.input);
    if (this.graph.shape.headRows)
      new Int32Array(this.port(PORTS.headRows).buffer.bytes.buffer).fill(0).set(span.outputs);
    for (const [index, op] of this.graph.rotations.entries()) {
      const { cosines, sines } = rotationTables(op, span.positions, span.coordinates);
      this.write(PORTS.cosines(index), cosines);
      this.write(PORTS.sines(index), sines);
    }
    for (const [index, view] of this.graph.attention.views.entries()) this.fillMask(PORTS.mask(index), view, span);
  }

  private fillMask(port: string, view: View, span: Span): void {
    const encode = encoderFor(this.port(port).coding);
    const [mask, seen] = [this.elements(port).fill(encode(-1)), encode(0)];
    markSeen(view, this.graph.shape.rows, span, (start, end) => mask.fill(seen, start, end));
  }

  /** The rest is zeros. */
  private write(port: string, values: Float32Array): void {
    const [elements, encode] = [this.elements(port), encoderFor(this.port(port).coding)];
    for (let at = 0; at < values.length; at++) elements[at] = encode(values[at]);
    elements.fill(encode(0), values.length);
  }

  private port(name: string): { buffer: NativeBuffer; coding: Coding } {
    return this.ports.get(name) as { buffer: NativeBuffer; coding: Coding };
  }

  private elements(port: string): Float32Array | Uint16Array {
    const { coding, buffer } = this.port(port);
    return elementsOf(coding, buffer.bytes);
  }
}

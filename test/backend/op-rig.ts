// Drives a back end and the reference side by side, and compares what they return.
import { deepStrictEqual } from 'node:assert';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import {
  asHeldBy,
  type Backend,
  type Capabilities,
  obstacleTo,
  type SessionOptions,
} from '../../agent/backend/backend.js';
import { messageOf } from '../../agent/errors.js';
import { defineLayer, isStatefulOp, outputWidth } from '../../agent/model/layer.js';
import { AXES, type Layer, type Op } from '../../agent/model/ops.js';
import { stateValues } from '../reference/state.js';
import { assertWithin } from '../support/agreement.js';
import { BoundedReference, largest } from './op-bounds.js';
import { savedInt8Bounds } from './op-bounds-int8.js';
import { CaseData } from './op-data.js';

export interface OpCase {
  readonly name: string;
  /** Throws when the back end is wrong. */
  check(rig: Rig, data: CaseData): Promise<void>;
}

export interface SuiteOptions extends Partial<Pick<SessionOptions, 'threads' | 'activations'>> {
  /** The relative error allowed to a chain of float operations; 2^-14 by default. Give the reason for a looser one. */
  readonly rounding?: number;
  /** The absolute error allowed on top, for a back end whose numbers are coarse near zero. */
  readonly floor?: number;
  /** Runs only the cases whose names match. */
  readonly only?: RegExp;
  /** The cases that are outside the back end's capabilities. One fails if it is listed and runs, or the reverse. */
  readonly skips?: readonly RegExp[];
}

/** Neither the context nor the rows are a multiple of any tile. */
export const SESSION = { context: 1101, slots: 3, maxRows: 70, maxOutputs: 70 } as const;

/** Consecutive rows of one sequence. */
export type RowSpan = readonly [slot: number, position: number, count: number];

export interface Step {
  readonly spans: readonly RowSpan[];
  /** By default, rows on the int8 grid. */
  readonly input?: Float32Array;
  readonly tokens?: readonly number[];
  readonly coordinates?: Int32Array;
  readonly side?: Float32Array;
  /** All rows by default. */
  readonly outputs?: readonly number[];
  /** By default, all that is loaded. */
  readonly layers?: readonly Layer[];
  readonly bytesPerSecond?: number;
  /** The reference takes them for certain. */
  readonly speculative?: readonly number[];
}

class Unsupported extends Error {}

const joined = (parts: readonly Float32Array[]) => Float32Array.from(parts.flatMap((each) => [...each]));

export class Rig {
  layers: Layer[] = [];
  counters: Readonly<Record<string, number>> = {};
  private data!: CaseData;

  private constructor(
    readonly backend: Backend,
    readonly reference: BoundedReference,
    readonly capabilities: Capabilities,
    private readonly folder: string,
  ) {}

  static async open(
    backend: Backend,
    { rounding = 2 ** -14, floor, threads = 1, activations = 'int8' }: SuiteOptions = {},
  ): Promise<Rig> {
    const reference = new BoundedReference(rounding, floor);
    await reference.open({ ...SESSION, threads, activations });
    const capabilities = await backend.open({ ...SESSION, threads, activations });
    return new Rig(backend, reference, capabilities, await mkdtemp(join(tmpdir(), 'hexling-ops-')));
  }

  async close(): Promise<void> {
    await this.backend.close();
    await rm(this.folder, { recursive: true, force: true });
  }

  /** Gives the reason when the case is outside the back end's capabilities. After a throw, open a new rig. */
  async check({ name, check }: OpCase): Promise<string | undefined> {
    this.data = new CaseData(name, this.folder);
    try {
      await check(this, this.data);
    } catch (error) {
      if (error instanceof Unsupported) return error.message;
      throw error;
    }
    await this.load();
    return undefined;
  }

  /** Skips the case unless the back end has the capability. */
  require<Name extends keyof Capabilities>(name: Name): NonNullable<Capabilities[Name]> {
    const offer = this.capabilities[name];
    if (!offer) throw new Unsupported(`it does not offer ${name}`);
    return offer;
  }

  async both(action: (backend: Backend) => Promise<void>): Promise<void> {
    await action(this.reference);
    await action(this.backend);
  }

  /** Replaces whatever is loaded. */
  async load(...layers: Layer[]): Promise<void> {
    for (const { id } of this.layers.splice(0)) await this.both((each) => each.drop(id));
    const obstacle = layers.map((layer) => obstacleTo(layer, this.capabilities)).find(Boolean);
    if (obstacle) throw new Unsupported(obstacle);
    if (layers.some((layer) => asHeldBy(this.capabilities, layer) !== layer))
      throw new Unsupported('it has no int8 cache');
    for (const layer of layers) await this.both((each) => each.load(layer));
    this.layers = layers;
  }

  async loadOps(inputWidth: number, ...ops: Op[]): Promise<void> {
    await this.load(inputWidth > 0 ? defineLayer(1, '0', inputWidth, ops) : defineLayer(0, 'embed', 0, ops));
  }

  /** One `run` on each, or as few as the back end's row limit allows. */
  async run({ spans, layers = this.layers, bytesPerSecond, ...step }: Step) {
    const slots = Int32Array.from(spans.flatMap(([slot, , count]) => new Array<number>(count).fill(slot)));
    const positions = Int32Array.from(
      spans.flatMap(([, first, count]) => Array.from({ length: count }, (_, i) => first + i)),
    );
    const tokens = Int32Array.from(step.tokens ?? slots.map(() => 0));
    const outputs = Int32Array.from(step.outputs ?? slots.keys());
    const { id: first, inputWidth } = layers[0];
    const input = step.input ?? this.data.grid(slots.length, inputWidth);
    const sideWidth = (step.side?.length ?? 0) / slots.length;
    const chunk = Math.min(SESSION.maxRows, this.capabilities.maxRows);
    const [actual, expected]: Float32Array[][] = [[], []];
    this.reference.rowBounds.clear();
    for (let start = 0, end = chunk; start < slots.length; start = end, end += chunk) {
      const request = {
        first,
        last: first + layers.length - 1,
        slots: slots.slice(start, end),
        positions: positions.slice(start, end),
        tokens: tokens.slice(start, end),
        input: input.slice(start * inputWidth, end * inputWidth),
        coordinates: step.coordinates?.slice(start * AXES, end * AXES),
        side: step.side?.slice(start * sideWidth, end * sideWidth),
        outputs: outputs.filter((row) => row >= start && row < end).map((row) => row - start),
        bytesPerSecond,
        speculative: step.speculative && Int32Array.from(step.speculative),
      };
      expected.push((await this.reference.run(request)).output);
      const result = await this.backend.run(request);
      actual.push(result.output);
      this.counters = result.counters;
    }
    const bounds = [...this.reference.rowBounds.values()].filter((_, row) => outputs.includes(row));
    const width = outputWidth(layers[layers.length - 1]);
    return { actual: joined(actual), expected: joined(expected), bounds: joined(bounds), width };
  }

  /** Runs, and holds the result to the bounds of the last op. */
  async compare(step: Step): Promise<void> {
    const { actual, expected, bounds, width } = await this.run(step);
    try {
      assertWithin(actual, expected, bounds, width);
    } catch (error) {
      throw new Error(`${messageOf(error)}, in rows [slot, position, count] ${JSON.stringify(step.spans)}`);
    }
  }

  async compareSaved(slot: number, length: number): Promise<void> {
    for (const { id, ops } of this.layers) {
      const [actual, expected] = [
        await this.backend.save(id, slot, length),
        await this.reference.save(id, slot, length),
      ];
      const outline = (state: typeof actual) => [
        state.length,
        state.ops.map((op) => [op.elementType, op.bytes.length]),
      ];
      deepStrictEqual(outline(actual), outline(expected), 'the saved state has the wrong form');
      const growth = ops.some(({ op }) => op === 'delta') ? length + 4 : 1;
      for (const [index, state] of expected.ops.entries()) {
        const values = stateValues(state);
        const bound = this.reference.rounding * growth * largest(values);
        const op = ops.filter(isStatefulOp)[index];
        const isInt8 = op.op === 'attention' && op.kvType === 'int8';
        const bounds = isInt8 ? savedInt8Bounds(values, op.headSize) : values.map(() => bound);
        assertWithin(stateValues(actual.ops[index]), values, bounds);
      }
    }
  }
}

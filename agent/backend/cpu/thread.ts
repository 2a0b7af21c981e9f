/** A compute thread. It sleeps in its event loop until a command comes, and answers each with one reply. */
import { parentPort, workerData } from 'node:worker_threads';
import { type ErrorCode, HexlingError, messageOf } from '../../errors.js';
import type { Layer } from '../../model/ops.js';
import { collectGarbage } from '../../util/collect-garbage.js';
import type { LayerState, RunRequest, SessionOptions } from '../backend.js';
import { batchOf } from './batch.js';
import { chooseVariant } from './choose-variant.js';
import { Claims } from './claims.js';
import { abort, type Pace, work } from './jobs.js';
import { instantiateKernels } from './kernels.js';
import { planLayer } from './layer-plan.js';
import { loadingJobs } from './loading.js';
import { type ArenaView, PlacedLayer } from './placed-layer.js';
import { type ReadyLayer, readyLayer, splitJobs } from './split.js';
import { copyState, restoreState, saveState } from './state.js';

export interface ThreadSetup {
  readonly thread: number;
  readonly counters: Int32Array;
  readonly session: SessionOptions;
}

const { thread, counters, session } = workerData as ThreadSetup;
const claims = new Claims(session.threads);
const arenas = new Map<number, ArenaView>();
const layers = new Map<number, ReadyLayer>();

function lookUp<Value>(map: ReadonlyMap<number, Value>, id: number): Value {
  const value = map.get(id);
  if (!value) throw new Error(`thread ${thread} knows nothing of number ${id}`);
  return value;
}

const CALLS = {
  choose: chooseVariant,
  attach(arena: number, memory: WebAssembly.Memory, module: WebAssembly.Module): void {
    const [bytes, floats] = [new Uint8Array(memory.buffer), new Float32Array(memory.buffer)];
    arenas.set(arena, { kernels: instantiateKernels(module, memory), bytes, floats });
  },
  detach(arena: number): void {
    arenas.delete(arena);
    collectGarbage();
  },
  load(layer: Layer, arena: number, base: number): void {
    const placed = new PlacedLayer(planLayer(layer, session), lookUp(arenas, arena), base, session, thread);
    const ready = readyLayer(placed, (id) => layers.get(id)?.placed);
    layers.set(layer.id, ready);
    work(counters, claims, loadingJobs(placed));
  },
  drop: (layer: number) => layers.delete(layer),
  run(request: Omit<RunRequest, 'input'>, pace?: Pace): void {
    const { first, last, outputs } = request;
    const split = Array.from({ length: last - first + 1 }, (_, at) => lookUp(layers, first + at));
    work(counters, claims, splitJobs(split, batchOf(request), outputs), pace);
  },
  copy(from: number, to: number, length: number): void {
    const all = [...layers.values()];
    const run = (task: number): void => copyState(all[task].placed, from, to, length);
    work(counters, claims, [{ tasks: all.length, bytes: 0, run }]);
  },
  save: (layer: number, slot: number, length: number) => saveState(lookUp(layers, layer).placed, slot, length),
  restore: (layer: number, slot: number, state: LayerState) => restoreState(lookUp(layers, layer).placed, slot, state),
};

/** A call's name, then its arguments. */
export type Command = { [Name in keyof typeof CALLS]: [Name, ...Parameters<(typeof CALLS)[Name]>] }[keyof typeof CALLS];

export type Reply = { readonly value: unknown } | { readonly code: ErrorCode; readonly message: string };

function replyTo([name, ...args]: Command): Reply {
  try {
    return { value: Reflect.apply(CALLS[name], undefined, args) };
  } catch (error) {
    abort(counters);
    if (error instanceof HexlingError) return { code: error.code, message: error.message };
    return { code: 'backend_failed', message: `cpu: ${messageOf(error)}` };
  }
}

parentPort?.on('message', (command: Command) => parentPort?.postMessage(replyTo(command)));

/** A compute thread. It sleeps in its event loop until a command comes, and answers each with one reply. */
import { parentPort, workerData } from 'node:worker_threads';
import { HexlingError, messageOf } from '../../errors.js';
import { batchOf } from './batch.js';
import { chooseVariant } from './choose-variant.js';
import { Claims } from './claims.js';
import { collectGarbage } from './collect-garbage.js';
import type { Command, Reply, ThreadSetup } from './commands.js';
import { abort, work } from './jobs.js';
import { instantiateKernels } from './kernels.js';
import { planLayer } from './layer-plan.js';
import { loadingJobs } from './loading.js';
import { type ArenaView, PlacedLayer } from './placed-layer.js';
import { type ReadyLayer, readyLayer, splitJobs } from './split.js';
import { copyState, restoreState, saveState } from './state.js';

const { thread, counters, session } = workerData as ThreadSetup;
const claims = new Claims(session.threads);
const arenas = new Map<number, ArenaView>();
const layers = new Map<number, ReadyLayer>();

function lookUp<Value>(map: ReadonlyMap<number, Value>, id: number): Value {
  const value = map.get(id);
  if (!value) throw new Error(`thread ${thread} knows nothing of number ${id}`);
  return value;
}

function execute(command: Command): unknown {
  switch (command.call) {
    case 'choose':
      return chooseVariant(command.modules);
    case 'attach': {
      const { buffer } = command.memory;
      const kernels = instantiateKernels(command.module, command.memory);
      return void arenas.set(command.arena, {
        kernels,
        bytes: new Uint8Array(buffer),
        floats: new Float32Array(buffer),
      });
    }
    case 'detach':
      arenas.delete(command.arena);
      return collectGarbage();
    case 'load': {
      const plan = planLayer(command.layer, session);
      const placed = new PlacedLayer(plan, lookUp(arenas, command.arena), command.base, session, thread);
      layers.set(
        command.layer.id,
        readyLayer(placed, (id) => layers.get(id)?.placed),
      );
      return work(counters, claims, loadingJobs(placed));
    }
    case 'drop':
      return layers.delete(command.layer);
    case 'run': {
      const split = Array.from({ length: command.last - command.first + 1 }, (_, at) =>
        lookUp(layers, command.first + at),
      );
      return work(counters, claims, splitJobs(split, batchOf(command), command.outputs), command.pace);
    }
    case 'copy': {
      const all = [...layers.values()];
      const run = (task: number): void => copyState(all[task].placed, command.from, command.to, command.length);
      return work(counters, claims, [{ tasks: all.length, bytes: 0, run }]);
    }
    case 'save':
      return saveState(lookUp(layers, command.layer).placed, command.slot, command.length);
    case 'restore':
      return restoreState(lookUp(layers, command.layer).placed, command.slot, command.state);
  }
}

function replyTo(command: Command): Reply {
  try {
    return { value: execute(command) };
  } catch (error) {
    abort(counters);
    if (error instanceof HexlingError) return { code: error.code, message: error.message };
    return { code: 'backend_failed', message: `cpu: ${messageOf(error)}` };
  }
}

parentPort?.on('message', (command: Command) => parentPort?.postMessage(replyTo(command)));

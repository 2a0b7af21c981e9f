/** What the CPU back end runs and needs, known without starting it. */
import { OP_FORMS } from '../../model/op-forms.js';
import type { Layer } from '../../model/ops.js';
import { WEIGHT_TYPE_NAMES } from '../../model/weight-types.js';
import type { SessionOptions, Support } from '../backend.js';
import { ARENA_BYTES } from './arena.js';
import { planLayer } from './layer-plan.js';

export const CPU_SUPPORT: Support = {
  ops: OP_FORMS,
  weightTypes: WEIGHT_TYPE_NAMES,
  returnsSide: true,
};

/** A worker thread's own heap and stack. */
const THREAD_BYTES = 12 * 2 ** 20;

/** Memory in use once every slot's context is full. An embedding table is read from its file, and needs none. */
export function cpuMemoryBytes(layers: readonly Layer[], session: SessionOptions): number {
  const plans = layers.map((layer) => planLayer(layer, session));
  const resident = plans.reduce((sum, plan) => sum + plan.residentBytes, 0);
  const scratch = Math.max(0, ...plans.map((plan) => plan.scratchEnd));
  return resident + Math.ceil(resident / ARENA_BYTES) * scratch + session.threads * THREAD_BYTES;
}

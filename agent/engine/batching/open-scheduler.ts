/** Opens a pipeline with as many slots as there is room for, and the scheduler that feeds it. */
import { BackendFault } from '../../backend/fault.js';
import { readMemoryRoom } from '../../device/memory.js';
import { HexlingError } from '../../errors.js';
import { isRecurrent } from '../../model/layer.js';
import type { Model } from '../../model/model.js';
import { openPipeline, type Pipeline } from '../pipeline.js';
import { Scheduler } from '../scheduler.js';
import { DraftLayers, layersToDraft } from '../speculation/draft-layers.js';
import { MtpSource } from '../speculation/mtp-source.js';
import { Speculator } from '../speculation/speculator.js';
import { sessionFor } from '../steering/setup.js';
import type { EngineOptions } from '../types.js';
import { leanestPlan, planSlots, type SlotPlan } from './slot-plan.js';
import { SlotPool } from './slot-pool.js';

const DEFAULT_QUEUE_LIMIT = 16;
const DEFAULT_DRAFT_WINDOW = 1024;

/** Whether fewer slots could help: a back end has said no, as opposed to crashing or being absent. */
function isRefusal(error: unknown): boolean {
  if (!(error instanceof HexlingError)) return false;
  if (error.cause instanceof BackendFault) return error.cause.kind === 'error';
  return error.code === 'invalid_placement' || error.code === 'out_of_memory';
}

async function openWithRoom(model: Model, options: EngineOptions): Promise<{ pipeline: Pipeline; plan: SlotPlan }> {
  const { mtp } = model;
  const availableBytes = Math.min(
    (await readMemoryRoom()).availableBytes,
    1e6 * (options.settings?.memoryMb ?? options.memoryMb ?? Infinity),
  );
  const session = await sessionFor(model, options);
  const toDraft = mtp ? layersToDraft({ ...model, mtp }) : [];
  let plan = planSlots(model, toDraft, session, availableBytes, options);
  const draftLayers = plan.drafts ? toDraft : [];
  const fewest = leanestPlan(options).slots;
  for (;;) {
    try {
      return { pipeline: await openPipeline(model, { ...options, ...plan, draftLayers }), plan };
    } catch (error) {
      if (plan.slots === fewest || !isRefusal(error)) throw error;
      const slots = Math.max(fewest, plan.slots >> 2);
      plan = { ...plan, slots, parallel: Math.min(plan.parallel, slots) };
    }
  }
}

export async function openScheduler(
  model: Model,
  options: EngineOptions,
): Promise<{ pipeline: Pipeline; scheduler: Scheduler }> {
  const { queueLimit = DEFAULT_QUEUE_LIMIT, prefixReuse = true, draftWindow = DEFAULT_DRAFT_WINDOW } = options;
  const { pipeline, plan } = await openWithRoom(model, options);
  const { slots, maxOutputs, parallel } = plan;
  const pool = new SlotPool({ slots, recurrent: model.layers.some(isRecurrent), prefixReuse });
  const layers = plan.drafts && model.mtp ? new DraftLayers({ ...model, mtp: model.mtp }, pipeline) : undefined;
  const mtp = layers && new MtpSource(layers, draftWindow, options.onEvent);
  const speculator = new Speculator({
    pool,
    maxOutputs,
    pipeline,
    mtp,
    draftTokens: options.draftTokens,
    onEvent: options.onEvent,
  });
  speculator.configure(options.speculation);
  const chunk = pipeline.session.maxRows;
  return { pipeline, scheduler: new Scheduler({ pipeline, pool, speculator, chunk, parallel, queueLimit }) };
}

/** Times a model on this machine, and records how. */

import { peakRssMb } from '../../device/usage.js';
import type { EngineEvent, EngineOptions } from '../../engine/types.js';
import { bytesPerStep, isRecurrent, shortestWindow, stateBytes } from '../../model/layer.js';
import { DEFAULT_CONTEXT, type Model, openModel } from '../../model/model.js';
import { requireTask } from '../../model/task.js';
import type { LoadedModel } from '../../runtime/loaded-model.js';
import { median } from '../../util/median.js';
import { Reader } from '../reader.js';
import { type CoolingOptions, observe } from './conditions.js';
import { provenanceOf } from './provenance.js';
import { type BenchRecord, backendRecords, RECORD_FORMAT } from './record.js';
import { contextFor, type Trial, TrialRunner, type Workload } from './trial.js';

export type { BenchRecord };

export interface BenchOptions extends EngineOptions, Workload, CoolingOptions {
  readonly repeat: number;
}

export interface Bench {
  readonly model: Model;
  readonly loaded: LoadedModel;
  readonly trials: TrialRunner;
}

/** A loaded model, warmed up. The caller closes it. */
export async function openBench(options: EngineOptions & Workload): Promise<Bench> {
  const needed = contextFor(options);
  const context = options.context ?? (needed > DEFAULT_CONTEXT ? needed : undefined);
  let model = await openModel(options.modelPath, { ...options, context });
  requireTask(model, 'chat');
  // Asking for what the work needs makes the model name its own limit.
  if (model.context < needed) model = await openModel(options.modelPath, { ...options, context: needed });
  const reader = await Reader.open(model, options);
  const { loaded } = reader;
  const forgets = model.layers.some(isRecurrent) || shortestWindow(model.layers) < model.context;
  const trials = new TrialRunner(reader, options, model.vocabSize, forgets);
  try {
    await trials.warmUp();
  } catch (error) {
    await loaded.close();
    throw error;
  }
  return { model, loaded, trials };
}

export async function bench(options: BenchOptions, onTrial?: (trial: Trial) => void): Promise<BenchRecord> {
  let placementChanges = 0;
  const onEvent = (event: EngineEvent): void => {
    if (event.type === 'placement_changed') placementChanges++;
    options.onEvent?.(event);
  };
  const { model, loaded, trials } = await openBench({ ...options, onEvent });
  try {
    // Those of the warm-up are in no figure.
    placementChanges = 0;
    const before = loaded.status().backends;
    const runs: Trial[] = [];
    const conditions = await observe(options, async () => {
      while (runs.length < options.repeat) {
        runs.push(await trials.run());
        onTrial?.(runs[runs.length - 1]);
      }
    });
    const { prefill, decode, depth } = options;
    const { placement, prefillPlacement = placement, traffic, backends } = loaded.status();
    const { session } = loaded.backends;
    const decodeTps = median(runs.map((run) => run.decode_tps));
    const halfWay = depth + Math.ceil(decode / 2);
    const bytes = model.layers.reduce((sum, layer) => sum + bytesPerStep(layer) + stateBytes(layer, halfWay), 0);
    return {
      format: RECORD_FORMAT,
      prefill_tps: median(runs.map((run) => run.prefill_tps)),
      decode_tps: decodeTps,
      peak_rss_mb: await peakRssMb(),
      bytes_per_token: bytes,
      bandwidth_mb_per_second: (bytes * decodeTps) / 1e6,
      runs,
      ...{ prefill, decode, depth, context: model.context, threads: session.threads, activations: session.activations },
      kv_type: model.kvType,
      placement,
      prefill_placement: prefillPlacement,
      boundaries: traffic.boundaries,
      placement_changes: placementChanges,
      emulated: backends.some(({ emulated }) => emulated),
      backends: backendRecords(before, backends),
      ...conditions,
      ...(await provenanceOf(model, backends, options.sysfsRoot)),
    };
  } finally {
    await loaded.close();
  }
}

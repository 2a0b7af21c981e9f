/** Times a model on this machine, and records how. */

import { peakRssMb } from '../../device/usage.js';
import { bytesPerStep, isRecurrent, stateBytes } from '../../model/layer.js';
import { DEFAULT_CONTEXT, type Model, openModel } from '../../model/model.js';
import { median } from '../../util/median.js';
import { openPipeline, type Pipeline } from '../pipeline.js';
import type { EngineEvent, EngineOptions } from '../types.js';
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
  readonly pipeline: Pipeline;
  readonly trials: TrialRunner;
}

/** A loaded model, warmed up. The caller closes its pipeline. */
export async function openBench(options: EngineOptions & Workload): Promise<Bench> {
  const needed = contextFor(options);
  const context = options.context ?? (needed > DEFAULT_CONTEXT ? needed : undefined);
  let model = await openModel(options.modelPath, { context });
  // Asking for what the work needs makes the model name its own limit.
  if (model.context < needed) model = await openModel(options.modelPath, { context: needed });
  const pipeline = await openPipeline(model, options);
  const trials = new TrialRunner(pipeline, options, model.vocabSize, model.layers.some(isRecurrent));
  try {
    await trials.warmUp();
  } catch (error) {
    await pipeline.close();
    throw error;
  }
  return { model, pipeline, trials };
}

export async function bench(options: BenchOptions, onTrial?: (trial: Trial) => void): Promise<BenchRecord> {
  let placementChanges = 0;
  const onEvent = (event: EngineEvent): void => {
    if (event.type === 'placement_changed') placementChanges++;
    options.onEvent?.(event);
  };
  const { model, pipeline, trials } = await openBench({ ...options, onEvent });
  try {
    // Those of the warm-up are in no figure.
    placementChanges = 0;
    const before = pipeline.backends();
    const runs: Trial[] = [];
    const conditions = await observe(options, async () => {
      while (runs.length < options.repeat) {
        runs.push(await trials.run());
        onTrial?.(runs[runs.length - 1]);
      }
    });
    const { prefill, decode, depth } = options;
    const { placement, session } = pipeline;
    const backends = pipeline.backends();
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
      placement,
      prefill_placement: pipeline.prefillPlacement ?? placement,
      boundaries: pipeline.traffic.boundaries,
      placement_changes: placementChanges,
      emulated: backends.some(({ emulated }) => emulated),
      backends: backendRecords(before, backends),
      ...conditions,
      ...(await provenanceOf(model, backends, options.sysfsRoot)),
    };
  } finally {
    await pipeline.close();
  }
}

/** Chooses the placement for `auto`: one placement for both phases, or one for each where that wins and fits. */

import { CPU } from '../backend/names.js';
import { formatBytes } from '../model/progress.js';
import { residentBytes } from './assign.js';
import { compilerPeak, layersCompilable } from './compiler-memory.js';
import { bytesOn, type Cost, predict, profileOf, type Situation } from './cost-model.js';
import type { PhasePlacement } from './notation.js';
import {
  backendsOf,
  bothPhases,
  countLayers,
  extraBytes,
  hasOwnPrefill,
  type LayerCaps,
  onCpu,
  type Placement,
} from './placement.js';
import { cheapestPlacement } from './search.js';

/** A predicted gain below this share is within the error of measurement, and not worth a driver or a second copy. */
export const LEAST_GAIN = 0.03;

export interface Problem extends Situation {
  readonly caps: LayerCaps;
  /** Memory to spare beyond one copy of the model. */
  readonly spareBytes: number;
  /** Phases whose placement is given. */
  readonly fixed?: Partial<Placement>;
}

const PREFILL_ONLY: Cost = { prefill: 1, decode: 0 };
const DECODE_ONLY: Cost = { prefill: 0, decode: 1 };

export function weightsOfMix({ mix }: Situation): Cost {
  return { prefill: 1, decode: mix.outputTokens };
}

/** Why a placement cannot be had, or undefined when it can. */
export function obstacleToPlacement(problem: Problem, placement: Placement): string | undefined {
  const { layers, session, caps, spareBytes } = problem;
  if (!Number.isFinite(predict(problem, placement).requestMs)) return 'it lacks an op or a weight type for that';
  for (const backend of backendsOf(placement).filter((each) => each !== CPU)) {
    const on = profileOf(problem, backend);
    const [bytes, { memoryBytes }] = [bytesOn(problem, placement, backend, on), on];
    if (bytes > memoryBytes) return `${backend} would hold ${formatBytes(bytes)}, and has ${formatBytes(memoryBytes)}`;
  }
  const extra = extraBytes(placement, layers, session, (backend) => profileOf(problem, backend));
  if (extra > spareBytes) return `the second copy takes ${formatBytes(extra)}, and ${formatBytes(spareBytes)} is spare`;
  const peak = compilerPeak(placement, layers, (backend) => profileOf(problem, backend).compiler);
  if (peak > spareBytes) return `compiling takes ${formatBytes(peak)}, and ${formatBytes(spareBytes)} is spare`;
  const over = Object.entries(countLayers(placement)).find(
    ([kind, count]) => kind !== CPU && count > (caps[kind] ?? count),
  );
  return over && `${over[0]} may have ${caps[over[0]]} layers for now`;
}

/** A back end that holds each weight several times gets no more layers than the spare memory surely takes. */
function capsWithinMemory({ layers, session, profile, caps, spareBytes }: Problem): LayerCaps {
  const largest = Math.max(...layers.slice(1, -1).map((layer) => residentBytes(layer, session)));
  const greedy = Object.entries(profile).filter(([, { weightCopies }]) => weightCopies > 1);
  const limits = greedy.map(([kind, { weightCopies, compiler }]) => {
    const most = Math.floor(spareBytes / ((weightCopies - 1) * largest));
    return [kind, Math.min(most, layersCompilable(compiler, largest, spareBytes), caps[kind] ?? most)];
  });
  return { ...caps, ...Object.fromEntries(limits) };
}

function bestFor(problem: Problem, weights: Cost): PhasePlacement {
  return cheapestPlacement(problem, { weights, caps: capsWithinMemory(problem) }) ?? onCpu(problem.layers).decode;
}

/** The simplest first. */
export function candidatesFor(problem: Problem): Placement[] {
  const { prefill, decode } = problem.fixed ?? {};
  const apart = {
    prefill: prefill ?? bestFor(problem, PREFILL_ONLY),
    decode: decode ?? bestFor(problem, DECODE_ONLY),
  };
  if (decode) return [bothPhases(decode), apart];
  if (prefill) return [bothPhases(prefill), { prefill, decode: onCpu(problem.layers).decode }, apart];
  const together = bothPhases(bestFor(problem, weightsOfMix(problem)));
  return [onCpu(problem.layers), together, ...(hasOwnPrefill(apart) ? [apart] : [])];
}

/** With no phase fixed, never predicted to be slower than the CPU alone. */
export function planPlacement(problem: Problem): Placement {
  const [simplest, ...others] = candidatesFor(problem);
  const timeOf = (placement: Placement): number => predict(problem, placement).requestMs;
  return others
    .filter((placement) => !obstacleToPlacement(problem, placement))
    .reduce((best, placement) => (timeOf(placement) < (1 - LEAST_GAIN) * timeOf(best) ? placement : best), simplest);
}

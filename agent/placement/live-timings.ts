/** Corrects a profile from the times that splits take while they answer. */
import { splitName } from '../backend/names.js';
import { boundaryCost, bytesOn, computeCost, type Situation } from './cost-model.js';
import type { Split } from './notation.js';
import type { Placement } from './placement.js';
import type { BackendProfile, CrowdingPoint, Phase, Profile } from './profile.js';

/** One run at full speed: a single row of an answer, or a chunk of a prompt. */
export interface Sample extends Split {
  readonly phase: Phase;
  readonly rows: number;
  readonly depth: number;
  readonly ms: number;
}

const LEAST_SAMPLES: Record<Phase, number> = { prefill: 3, decode: 16 };
/** Corrections fade, so that a back end that lost in a bad hour gets another chance. */
const HALF_LIFE_MS = 3_600_000;
const SAME_SIZE = 0.1;

/** Live time over predicted time. Undefined for a split that is mostly boundary, which says little of its layers. */
function ratioOf(situation: Situation, on: BackendProfile, sample: Sample): number | undefined {
  const like = { ...situation, mix: { promptTokens: sample.rows, outputTokens: 1, depth: sample.depth } };
  const computeMs = computeCost(like, sample)[sample.phase];
  const boundaryMs = boundaryCost(like, on, sample.first)[sample.phase];
  return computeMs > boundaryMs ? Math.max(sample.ms - boundaryMs, sample.ms / 2) / computeMs : undefined;
}

/** A median, since a stall of the whole machine is no fault of the back end. */
function medianRatio(situation: Situation, on: BackendProfile, samples: Sample[], phase: Phase): number | undefined {
  const ratios = samples.flatMap((sample) => (sample.phase === phase ? (ratioOf(situation, on, sample) ?? []) : []));
  return ratios.length >= LEAST_SAMPLES[phase] ? ratios.sort((a, b) => a - b)[ratios.length >> 1] : undefined;
}

function withPoint(points: readonly CrowdingPoint[], point: CrowdingPoint): CrowdingPoint[] {
  const others = points.filter(({ bytes }) => Math.abs(bytes - point.bytes) > SAME_SIZE * point.bytes);
  return [...others, point].sort((a, b) => a.bytes - b.bytes);
}

/**
 * `samples` were taken under `placement`. Where a back end has several sessions, slow decoding is put down to how full
 * the session is; the planner then tries more of them, and the next samples show whether that helped.
 */
export function corrected(
  situation: Situation,
  placement: Placement,
  samples: readonly Sample[],
  elapsedMs: number,
): Profile {
  const fade = (factor: number): number => factor ** (0.5 ** (elapsedMs / HALF_LIFE_MS));
  const entries = Object.entries(situation.profile).map(([kind, on]) => {
    const own = samples.filter(({ backend }) => splitName(backend).kind === kind);
    const correct = (phase: Phase, evidence: Sample[]): number => {
      const ratio = medianRatio(situation, on, evidence, phase);
      return ratio === undefined ? fade(on.correction[phase]) : ratio * on.correction[phase];
    };
    const correction = { prefill: correct('prefill', own), decode: correct('decode', on.sessions > 1 ? [] : own) };
    let crowding = on.crowding.map(({ bytes, factor }) => ({ bytes, factor: fade(factor) }));
    for (const session of on.sessions > 1 ? new Set(own.map(({ backend }) => backend)) : []) {
      const evidence = own.filter(({ backend }) => backend === session);
      const [factor, bytes] = [medianRatio(situation, on, evidence, 'decode'), bytesOn(situation, placement, session)];
      if (factor && bytes > 0) crowding = withPoint(crowding, { bytes, factor });
    }
    return [kind, { ...on, correction, crowding }];
  });
  return Object.fromEntries(entries);
}

/**
 * Matched runs of a real answer with speculation or batching off and on, in turns on one loaded model. The only speed
 * is committed tokens per wall-clock second, from the first token to the last.
 */

import { defaultThreads } from '../../device/threads.js';
import { peakRssMb } from '../../device/usage.js';
import { openEngine } from '../../engine/engine.js';
import type { Completion, Engine, EngineOptions, GenerationRequest, SpeculationMode } from '../../engine/types.js';
import { HexlingError } from '../../errors.js';
import { openModel } from '../../model/model.js';
import { median } from '../../util/median.js';
import { sum } from '../../util/sum.js';
import { type Conditions, type CoolingOptions, observe } from './conditions.js';
import { type Provenance, provenanceOf } from './provenance.js';
import { type BackendRecord, backendRecords, RECORD_FORMAT } from './record.js';

export interface Side {
  readonly mode: SpeculationMode;
  /** Copies of the request that run at once. */
  readonly parallel: number;
}

export interface AnswerRun {
  readonly drafted: number;
  /** Drafted tokens that followed no wrong one, and so could be right. */
  readonly judged: number;
  readonly accepted: number;
  readonly committed: number;
  readonly committed_tps: number;
  readonly prefill_tps: number;
  /** Weights and state read after the prompt, drafts included, over the tokens that came of it. */
  readonly bytes_per_token: number;
}

export interface Pair {
  readonly off: AnswerRun;
  readonly on: AnswerRun;
  readonly same_tokens: boolean;
}

/** Counts are sums over the runs with the feature on, and speeds are medians. */
export interface Matched extends Side, AnswerRun {
  readonly runs: readonly Pair[];
  readonly off_tps: number;
  /** The median of the pairs' ratios, which a slow minute moves less than it moves the ratio of the medians. */
  readonly gain: number;
  /** Accepted over judged; null if nothing was drafted. */
  readonly acceptance: number | null;
  readonly same_tokens: boolean;
}

export interface AnswersRecord extends Conditions, Provenance {
  readonly format: typeof RECORD_FORMAT;
  /** What was asked, and how. Null is the default. */
  readonly request: Readonly<Record<string, unknown>>;
  readonly context: number;
  readonly kv_type: string;
  /** Over both sides' runs, and the warm-up. */
  readonly backends: Readonly<Record<string, BackendRecord>>;
  readonly threads: number;
  readonly placement: string;
  readonly prefill_placement: string;
  readonly boundaries: number;
  readonly emulated: boolean;
  readonly speculation: Matched;
  readonly prefill_tps: number;
  readonly decode_tps: number;
  readonly bytes_per_token: number;
  readonly bandwidth_mb_per_second: number;
  readonly peak_rss_mb: number;
}

const OFF: Side = { mode: 'off', parallel: 1 };
const WARM_UP_TOKENS = 16;

interface Answers {
  readonly answers: readonly Completion[];
  readonly bytes: number;
}

function bytesReadToAnswer(engine: Engine): number {
  const { bytesRead = 0, promptBytes = 0 } = engine.status().traffic ?? {};
  return bytesRead - promptBytes;
}

async function answer(engine: Engine, request: GenerationRequest, side: Side): Promise<Answers> {
  await engine.configure?.({ speculation: side.mode });
  const before = bytesReadToAnswer(engine);
  const answers = await Promise.all(
    Array.from({ length: side.parallel }, () => engine.generate({ seed: 0, ...request })),
  );
  return { answers, bytes: bytesReadToAnswer(engine) - before };
}

function figuresOf({ answers, bytes }: Answers): AnswerRun {
  const committed = sum(answers.map(({ tokens }) => tokens.length));
  if (committed < 2 * answers.length) {
    throw new HexlingError('usage', 'the answer has one token; raise --decode, or give a prompt with a longer answer');
  }
  const first = Math.min(...answers.map(({ timings }) => timings.firstTokenMs));
  const last = Math.max(...answers.map(({ timings }) => timings.totalMs));
  const count = (key: 'drafted' | 'judged' | 'accepted'): number =>
    sum(answers.map((each) => each.speculation?.[key] ?? 0));
  return {
    drafted: count('drafted'),
    judged: count('judged'),
    accepted: count('accepted'),
    committed,
    committed_tps: (1000 * (committed - 1)) / (last - first),
    prefill_tps: answers[0].timings.prefillTps,
    bytes_per_token: Math.round(bytes / (committed - answers.length)),
  };
}

/** One pair of runs for each request. Which side goes first alternates. */
export async function runPairs(
  engine: Engine,
  requests: readonly GenerationRequest[],
  side: Side,
  onPair?: (pair: Pair) => void,
): Promise<Matched> {
  // Untimed. Kernels compile, and the MTP block loads, at their first use.
  await answer(
    engine,
    { ...requests[0], maxTokens: Math.min(WARM_UP_TOKENS, requests[0].maxTokens ?? Infinity) },
    side,
  );
  const runs: Pair[] = [];
  for (const [index, request] of requests.entries()) {
    const before = index % 2 === 0 ? await answer(engine, request, OFF) : undefined;
    const on = await answer(engine, request, side);
    const off = before ?? (await answer(engine, request, OFF));
    const same_tokens = on.answers.every(({ tokens }) => tokens.join() === off.answers[0].tokens.join());
    runs.push({ off: figuresOf(off), on: figuresOf(on), same_tokens });
    onPair?.(runs[index]);
  }
  const total = (key: keyof AnswerRun): number => sum(runs.map(({ on }) => on[key]));
  return {
    ...side,
    runs,
    drafted: total('drafted'),
    judged: total('judged'),
    accepted: total('accepted'),
    committed: total('committed'),
    acceptance: total('judged') > 0 ? total('accepted') / total('judged') : null,
    prefill_tps: median(runs.map(({ on }) => on.prefill_tps)),
    bytes_per_token: median(runs.map(({ on }) => on.bytes_per_token)),
    off_tps: median(runs.map(({ off }) => off.committed_tps)),
    committed_tps: median(runs.map(({ on }) => on.committed_tps)),
    gain: median(runs.map(({ on, off }) => on.committed_tps / off.committed_tps)),
    same_tokens: runs.every((pair) => pair.same_tokens),
  };
}

export async function benchAnswers(
  options: EngineOptions & CoolingOptions,
  requests: readonly GenerationRequest[],
  side: Side,
  onPair?: (pair: Pair) => void,
): Promise<AnswersRecord> {
  // A lone request reads its whole prompt, which the MTP block then knows. Copies share theirs, or reading it again
  // would count as the answers' time.
  const engine = await openEngine({
    ...options,
    parallel: side.parallel,
    prefixReuse: side.parallel > 1,
    mmproj: false,
  });
  try {
    const before = engine.status().backends;
    let speculation!: Matched;
    const conditions = await observe(options, async () => {
      speculation = await runPairs(engine, requests, side, onPair);
    });
    const { placement, prefillPlacement = placement, traffic, backends, context, kvType = 'f16' } = engine.status();
    const { prompt, temperature, maxTokens } = requests[0];
    const { activations = null, draftTokens = null, draftWindow = null } = options;
    return {
      format: RECORD_FORMAT,
      prefill_tps: speculation.prefill_tps,
      decode_tps: speculation.committed_tps,
      bytes_per_token: speculation.bytes_per_token,
      bandwidth_mb_per_second: (speculation.bytes_per_token * speculation.committed_tps) / 1e6,
      peak_rss_mb: await peakRssMb(),
      speculation,
      request: {
        prompt,
        temperature,
        max_tokens: maxTokens,
        activations,
        draft_tokens: side.mode === 'ngram' || side.mode === 'mtp' ? draftTokens : null,
        draft_window: draftWindow,
      },
      context,
      kv_type: kvType,
      threads: options.threads ?? (await defaultThreads()),
      placement,
      prefill_placement: prefillPlacement,
      boundaries: traffic?.boundaries ?? 0,
      emulated: backends.some(({ emulated }) => emulated),
      backends: backendRecords(before, backends),
      ...conditions,
      ...(await provenanceOf(await openModel(options.modelPath), backends, options.sysfsRoot)),
    };
  } finally {
    await engine.close();
  }
}

import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { splitName } from '../../agent/backend/names.js';
import { alternativesTo } from '../../agent/placement/alternatives.js';
import { assignLayers, residentBytes } from '../../agent/placement/assign.js';
import { moveCost, phaseCost, predict } from '../../agent/placement/cost-model.js';
import { corrected, type Sample } from '../../agent/placement/live-timings.js';
import { formatPlacement, type PlacementItem, parsePlacement, splitsOf } from '../../agent/placement/notation.js';
import { bothPhases, countLayers, onCpu, withinCaps } from '../../agent/placement/placement.js';
import { obstacleToPlacement, type Problem, planPlacement, weightsOfMix } from '../../agent/placement/planner.js';
import { kindOf } from '../../agent/placement/profile.js';
import { cheapestPlacement } from '../../agent/placement/search.js';
import { TINY } from '../support/model-shapes.js';
import { QWEN3_4B, QWEN3_8B, QWEN35_9B } from './campaign.js';
import { bytesOf, paperLayers, problemOf, steady } from './paper.js';

function planned(problem: Problem) {
  const { decode, prefill } = planPlacement(problem);
  return [...new Set([decode, prefill].map((each) => formatPlacement(each, problem.layers)))].join(' / ');
}

function written({ layers, session }: Problem, text: string) {
  const able = {
    ops: ['embed', 'matmul', 'attention'],
    weightTypes: ['Q4_0', 'Q8_0', 'Q4_K', 'Q6_K'],
    memoryBytes: 1e12,
  };
  return bothPhases(assignLayers(parsePlacement(text) as PlacementItem[], layers, session, () => able as never));
}

describe('on random small cases', () => {
  const ms = fc.integer({ min: 0, max: 400 }).map((value) => value / 100);
  const cost = fc.record({
    decodeMs: ms,
    prefillMs: ms,
    depthMs: ms.map((value) => value / 200),
    loadMs: ms,
    vtcmOverflowBytes: fc.constantFrom(0, 2e4),
  });
  const backend = fc.record({
    costs: fc.array(fc.tuple(cost, fc.integer({ min: 0, max: 7 })), { minLength: 5, maxLength: 5 }),
    callMs: ms.map((value) => value / 4),
    rowMs: ms.map((value) => value / 20),
    memoryBytes: fc.integer({ min: 0, max: 1.2e6 }),
    crowded: fc.integer({ min: 1, max: 3 }),
    cap: fc.integer({ min: 0, max: 8 }),
  });
  const types = fc.array(fc.constantFrom(...(['Q4_0', 'Q8_0', 'F16'] as const)), { minLength: 1, maxLength: 4 });
  const tokens = fc.integer({ min: 1, max: 300 });
  const problems = fc
    .tuple(types, backend, backend, backend, tokens, tokens)
    .map(([blocks, cpu, gpu, npu, ...counts]) => {
      const layers = paperLayers(TINY.llama, blocks, 'Q8_0');
      const kinds = [...new Set(layers.map(kindOf))];
      const profileOf = ({ costs, crowded, cap, ...figures }: typeof cpu, sessions: number, runsAll = false) => {
        const runs = kinds.flatMap((kind, at) => (runsAll || costs[at][1] > 0 ? [[kind, costs[at][0]]] : []));
        const crowding = sessions > 1 ? [{ bytes: 4e5, factor: crowded }] : [];
        return steady([], 1, { ...figures, sessions, crowding, layers: Object.fromEntries(runs) });
      };
      const profile = { cpu: profileOf(cpu, 1, true), opencl: profileOf(gpu, 1), htp: profileOf(npu, 2) };
      const mix = { promptTokens: counts[0], outputTokens: counts[1], depth: counts[0] };
      return problemOf(layers, profile, { mix, caps: { opencl: gpu.cap, htp: npu.cap }, spareBytes: cpu.memoryBytes });
    });

  function* everyAssignment(length: number): Generator<string[]> {
    if (length === 0) yield [];
    else
      for (const rest of everyAssignment(length - 1))
        for (const each of ['cpu', 'opencl', 'htp', 'htp.1']) yield [...rest, each];
  }

  function isWhole(phase: readonly string[]) {
    const sessions = splitsOf(phase.slice(0, -1)).flatMap(({ backend }) => (backend === 'cpu' ? [] : backend));
    return new Set(sessions).size === sessions.length;
  }

  test('the search equals brute force', () => {
    const winners = new Set<number>();
    const property = fc.property(problems, (problem) => {
      const weights = weightsOfMix(problem);
      const msOf = (phase: readonly string[]) => {
        const { prefill, decode } = phaseCost(problem, phase);
        return prefill + weights.decode * decode;
      };
      const isValid = (each: readonly string[]) => isWhole(each) && !obstacleToPlacement(problem, bothPhases(each));
      const least = Math.min(...[...everyAssignment(problem.layers.length)].filter(isValid).map(msOf));
      const found = cheapestPlacement(problem, { weights, caps: problem.caps }) ?? [];
      expect([found.length, isValid(found)]).toEqual([problem.layers.length, true]);
      expect(msOf(found)).toBeCloseTo(least, 6);
      winners.add(new Set(found).size);
    });
    fc.assert(property, { seed: 7, numRuns: 80 });
    expect([...winners].sort()).toEqual([1, 2, 3, 4]);
  });

  test('the plan can be had, and is never slower than the CPU alone', () => {
    const property = fc.property(problems, (problem) => {
      const placement = planPlacement(problem);
      expect(obstacleToPlacement(problem, placement)).toBeUndefined();
      expect(predict(problem, placement).requestMs).toBeLessThanOrEqual(
        predict(problem, onCpu(problem.layers)).requestMs,
      );
    });
    fc.assert(property, { seed: 7, numRuns: 300 });
  });
});

describe('on the campaign', () => {
  test.each([
    [QWEN3_8B, 'opencl', 9.28],
    [QWEN3_8B, 'cpu', 4.4],
    [QWEN35_9B, 'opencl', 6.5],
    [QWEN35_9B, 'htp:0-15,htp.1:16-31', 8.9],
    [QWEN35_9B, 'htp:0-15,htp.1:16-head', 2.06],
    [QWEN3_4B, 'htp:0-35', 13.71],
    [QWEN3_4B, 'htp:0-17,htp.1:18-35', 14.59],
    [QWEN3_4B, 'htp:0-11,htp.1:12-23,htp.2:24-35', 18.86],
  ])('the fitted profile gives back row %#', (problem, placement, tokensPerSecond) => {
    expect(predict(problem, written(problem, placement)).decodeTps).toBeCloseTo(tokensPerSecond, 2);
  });

  test('Q4_K_M goes to the GPU', () => {
    expect(planned(QWEN3_8B)).toBe('opencl:embed,opencl:0-35,opencl:head');
  });

  test('Q4_0 with Q8_0 goes to the HTP, and its head elsewhere', () => {
    expect(planned(QWEN35_9B)).toMatch(/^\w+:embed,htp:0-\d+,htp\.1:\d+-31,opencl:head$/);
    const reasons = new Map(
      alternativesTo(planPlacement(QWEN35_9B), QWEN35_9B).map(({ name, reason }) => [name, reason]),
    );
    expect(reasons.get('the CPU alone')).toMatch(/^slower prefill and decode: a request takes 2\.\d times as long/);
    expect(reasons.get('the head on htp')).toMatch(/slower|would hold/);
  });

  test('the 4B takes three sessions', () => {
    expect(planned(QWEN3_4B)).toMatch(/^\w+:embed,htp:0-11,htp\.1:12-23,htp\.2:24-35,opencl:head$/);
    const lost = alternativesTo(planPlacement(QWEN3_4B), QWEN3_4B);
    expect(lost.find(({ name }) => name === 'the head on htp')?.reason).toMatch(/lacks an op or a weight type/);
  });

  test('a cap on the GPU keeps its layers together, and prices the move', () => {
    const [before, after] = [planPlacement(QWEN3_8B), planPlacement({ ...QWEN3_8B, caps: { opencl: 20 } })];
    expect([countLayers(after).opencl, after.decode.at(-1)]).toEqual([20, 'opencl']);
    expect(splitsOf(after.decode).length).toBeLessThanOrEqual(3);
    expect(moveCost(QWEN3_8B, before, after).movedLayers).toBe(18);
    expect(moveCost(QWEN3_8B, before, after).moveMs).toBeGreaterThan(18 * 10);
  });
});

describe('with a back end that is good at prompts only', () => {
  const layers = paperLayers(TINY.llama, Array(6).fill('Q8_0'), 'Q8_0');
  const blocks = layers.slice(1, -1);
  const copy = 6 * residentBytes(blocks[0], { context: 512, slots: 1 });
  const profile = { cpu: steady(layers, 1e4, { prefillGain: 2 }), qnn: steady(blocks, 5e3, { prefillGain: 40 }) };
  const CPU_ALONE = 'cpu:embed,cpu:0-5,cpu:head';
  const ON_QNN = 'cpu:embed,qnn:0-5,cpu:head';

  test('prefill gets a placement of its own only if the second copy fits', () => {
    expect(planned(problemOf(layers, profile, { spareBytes: copy }))).toBe(`${CPU_ALONE} / ${ON_QNN}`);
    const tight = problemOf(layers, profile, { spareBytes: copy - 1 });
    expect(planned(tight)).toBe(CPU_ALONE);
    expect(alternativesTo(planPlacement(tight), tight).map(({ reason }) => reason)).toContainEqual(
      expect.stringMatching(/^the second copy takes/),
    );
  });

  test('the mix decides', () => {
    expect(planned(problemOf(layers, profile, { mix: { promptTokens: 500, outputTokens: 5, depth: 500 } }))).toBe(
      ON_QNN,
    );
    const chatty = { promptTokens: 4, outputTokens: 500, depth: 250 };
    expect(planned(problemOf(layers, profile, { mix: chatty, spareBytes: copy }))).toBe(CPU_ALONE);
  });

  test('overflowing VTCM counts against it', () => {
    const overflowing = { ...profile.qnn.layers[kindOf(blocks[0])], vtcmOverflowBytes: 40 * bytesOf([blocks[0]]) };
    const qnn = { ...profile.qnn, layers: { [kindOf(blocks[0])]: overflowing } };
    expect(planned(problemOf(layers, { ...profile, qnn }, { spareBytes: copy }))).toBe(CPU_ALONE);
  });

  test('each copy of a weight counts against the spare memory', () => {
    const mix = { promptTokens: 500, outputTokens: 5, depth: 500 };
    const problem = problemOf(
      layers,
      { ...profile, qnn: { ...profile.qnn, weightCopies: 2 } },
      { mix, spareBytes: copy / 2 },
    );
    expect(countLayers(planPlacement(problem)).qnn).toBe(3);
  });
});

describe('live timings', () => {
  const layers = paperLayers(TINY.llama, Array(6).fill('Q8_0'), 'Q8_0');
  const samples = (backend: string, first: number, last: number, ms: number): Sample[] =>
    Array.from({ length: 20 }, (_, at) => ({
      backend,
      first,
      last,
      phase: 'decode',
      rows: 1,
      depth: 9,
      ms: at < 3 ? 1e5 : ms,
    }));

  test('move the layers off a back end that is slower than it measured, until that has faded', () => {
    const problem = problemOf(layers, { cpu: steady(layers, 1e4), opencl: steady(layers, 2e4) });
    const placement = planPlacement(problem);
    expect(countLayers(placement)).toEqual({ opencl: 8 });
    const profile = corrected(problem, placement, samples('opencl', 0, 7, 0.2 + (3 * bytesOf(layers)) / 2e4), 0);
    expect(profile.opencl.correction.decode).toBeCloseTo(3);
    expect(countLayers(planPlacement({ ...problem, profile }))).toEqual({ cpu: 8 });
    const later = corrected({ ...problem, profile }, onCpu(layers), [], 2 * 3_600_000);
    expect(countLayers(planPlacement({ ...problem, profile: later }))).toEqual({ opencl: 8 });
  });

  test('find the three sessions of the campaign, from a profile that knows nothing of crowding', () => {
    const truth = QWEN3_4B;
    let problem = { ...truth, profile: { ...truth.profile, htp: { ...truth.profile.htp, crowding: [] } } } as Problem;
    const sessions = () => new Set(planPlacement(problem).decode.filter((each) => splitName(each).kind === 'htp')).size;
    expect(sessions()).toBe(1);
    for (let round = 0; round < 8; round++) {
      const placement = planPlacement(problem);
      const seen = splitsOf(placement.decode).flatMap(({ backend, first, last }) => {
        if (!backend.startsWith('htp')) return [];
        const alone = { ...truth, layers: truth.layers.slice(first, last + 1) };
        return samples(backend, first, last, phaseCost(alone, Array(last - first + 1).fill(backend)).decode);
      });
      problem = { ...problem, profile: corrected(problem, placement, seen, 0) };
    }
    expect(sessions()).toBeGreaterThanOrEqual(3);
    expect(predict(truth, planPlacement(problem)).decodeTps).toBeGreaterThan(18.86);
  });
});

test('caps take the last layers off a written placement, in both phases', () => {
  const placement = {
    decode: ['cpu', 'opencl', 'opencl', 'cpu', 'opencl'],
    prefill: ['cpu', 'opencl', 'opencl', 'opencl', 'opencl'],
  };
  expect(withinCaps(placement, { opencl: 1, cpu: 0 }, () => 'htp')).toEqual(
    bothPhases(['cpu', 'opencl', 'htp', 'cpu', 'htp']),
  );
});

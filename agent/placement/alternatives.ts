/** The placements that a person might have tried, and why each lost to the planner's. */
import { CPU, splitName } from '../backend/names.js';
import { type Prediction, predict } from './cost-model.js';
import { backendsOf, bothPhases, hasOwnPrefill, isSamePlacement, type Placement } from './placement.js';
import { candidatesFor, LEAST_GAIN, obstacleToPlacement, type Problem, weightsOfMix } from './planner.js';
import { cheapestPlacement } from './search.js';

export interface Alternative {
  readonly name: string;
  readonly placement: Placement;
  /** Absent if it cannot be had. */
  readonly prediction?: Prediction;
  readonly reason: string;
}

type Named = readonly [name: string, placement: Placement];

/** So slow a CPU that the search gives it only what nothing else can take. */
const SHUNNED = { prefill: 1e6, decode: 1e6 };

function allOn(problem: Problem, kind: string): Named[] {
  const on = problem.profile[kind];
  const profile = { [CPU]: { ...problem.profile[CPU], correction: SHUNNED }, [kind]: on };
  return Array.from({ length: on.sessions }, (_, index) => index + 1).flatMap((count): Named[] => {
    const goal = { weights: weightsOfMix(problem), sessions: { [kind]: count } };
    const placement = cheapestPlacement({ ...problem, profile }, goal);
    const name = `all that fits on ${kind}${count > 1 ? `, ${count} sessions` : ''}`;
    return placement ? [[name, bothPhases(placement)]] : [];
  });
}

function headOn(kind: string, chosen: Placement): Named {
  const backend = chosen.decode.findLast((each) => splitName(each).kind === kind) ?? kind;
  return [
    `the head on ${kind}`,
    { prefill: chosen.prefill.with(-1, backend), decode: chosen.decode.with(-1, backend) },
  ];
}

function nameOf(placement: Placement): string {
  if (hasOwnPrefill(placement)) return 'a placement for each phase';
  return backendsOf(placement).join() === CPU ? 'the CPU alone' : 'one placement for both phases';
}

function whySlower(lost: Prediction, won: Prediction): string {
  const excess = lost.requestMs / won.requestMs - 1;
  if (excess <= 0) return `gains less than ${100 * LEAST_GAIN}%`;
  const phases = [lost.prefillTps < won.prefillTps && 'prefill', lost.decodeTps < won.decodeTps && 'decode'];
  const how = excess < 1 ? `${(100 * excess).toFixed(1)}% longer` : `${(1 + excess).toFixed(1)} times as long`;
  return `slower ${phases.filter(Boolean).join(' and ')}: a request takes ${how}`;
}

/** The closest first. */
export function alternativesTo(chosen: Placement, problem: Problem): Alternative[] {
  const kinds = Object.keys(problem.profile);
  const named = [
    ...candidatesFor(problem).map((placement): Named => [nameOf(placement), placement]),
    ...kinds.filter((kind) => kind !== CPU).flatMap((kind) => allOn(problem, kind)),
    ...kinds.map((kind) => headOn(kind, chosen)),
  ];
  const won = predict(problem, chosen);
  const timeOf = ({ prediction }: Alternative): number => prediction?.requestMs ?? Number.MAX_VALUE;
  return named
    .filter(([, placement], at) => named.findIndex(([, other]) => isSamePlacement(placement, other)) === at)
    .filter(([, placement]) => !isSamePlacement(placement, chosen))
    .map(([name, placement]): Alternative => {
      const [obstacle, prediction] = [obstacleToPlacement(problem, placement), predict(problem, placement)];
      if (obstacle) return { name, placement, reason: obstacle };
      return { name, placement, prediction, reason: whySlower(prediction, won) };
    })
    .sort((a, b) => timeOf(a) - timeOf(b));
}

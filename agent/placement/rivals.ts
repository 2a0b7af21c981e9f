/**
 * Two back ends for one device, such as a GPU's OpenCL and Vulkan. A plan with both would count the device's memory
 * twice, and would answer a thermal cap by moving layers from one to the other.
 */
import { splitName } from '../backend/names.js';
import { KNOWN_BACKENDS } from '../backend/registry.js';
import { predict } from './cost-model.js';
import { LEAST_GAIN, type Problem, planPlacement } from './planner.js';

function without(problem: Problem, kind: string): Problem {
  return { ...problem, profile: Object.fromEntries(Object.entries(problem.profile).filter(([each]) => each !== kind)) };
}

/** Caps are left out, or heat could tip the choice and so move every layer. */
function bestMs(problem: Problem): number {
  return predict(problem, planPlacement({ ...problem, caps: {} })).requestMs;
}

/** Of each pair, keeps those that a fixed phase names, or else the faster. */
export function withoutRivals(whole: Problem): Problem {
  const { prefill = [], decode = [] } = whole.fixed ?? {};
  const named = new Set([...prefill, ...decode].map((backend) => splitName(backend).kind));
  let problem = whole;
  for (const [kind, { rival }] of KNOWN_BACKENDS) {
    if (!rival || !problem.profile[kind] || !problem.profile[rival] || (named.has(kind) && named.has(rival))) continue;
    const [own, other] = [without(problem, rival), without(problem, kind)];
    const wins = named.has(kind) || (!named.has(rival) && bestMs(own) < (1 - LEAST_GAIN) * bestMs(other));
    problem = wins ? own : other;
  }
  return problem;
}

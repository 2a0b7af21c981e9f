/** Which messages of a long conversation go, so that the rest fits. */
import type { ChatMessage } from '../types.js';
import { callersOf } from './rewrites.js';

/** What a template adds to a message, in characters. It only guides the search. */
const FRAME = 16;
const USUAL_TOKENS_PER_CHARACTER = 0.2;
/** After this many estimates, the search halves its range. */
const ESTIMATES = 4;

/** Where the conversation may begin, from the latest place to the earliest, which is 0. */
function cutsOf(messages: readonly ChatMessage[]): number[] {
  const callers = callersOf(messages);
  const question = lastQuestion(messages);
  const cuts: number[] = [];
  let earliestCaller = Infinity;
  for (let at = messages.length - 1; at > 0; at--) {
    earliestCaller = Math.min(earliestCaller, callers[at] ?? at);
    const { role, toolCalls } = messages[at];
    // An agent's last turn may outgrow the context by itself.
    const opens = at > question ? Boolean(toolCalls?.length) : role === 'user';
    if (opens && earliestCaller === at) cuts.push(at);
  }
  return [...cuts, 0];
}

function lastQuestion(messages: readonly ChatMessage[]): number {
  return messages.map(({ role }) => role).lastIndexOf('user');
}

function sizeOf({ content, toolCalls = [] }: ChatMessage): number {
  return toolCalls.reduce((size, call) => size + FRAME + call.arguments.length, FRAME + content.length);
}

/**
 * The most that has at most `budget` tokens, or else the least that may remain: the system messages, the last question
 * and the last tool exchange. It counts a few lists of about the budget's size, however long the conversation is.
 */
export function truncate(
  messages: readonly ChatMessage[],
  budget: number,
  countTokens: (messages: readonly ChatMessage[]) => number,
): readonly ChatMessage[] {
  const question = lastQuestion(messages);
  const stays = (at: number): boolean => at === question || messages[at].role === 'system';
  const cuts = cutsOf(messages);
  const from = (cut: number): ChatMessage[] => messages.filter((_, at) => at >= cut || stays(at));
  let size = messages.reduce((sum, message) => sum + sizeOf(message), 0);
  const sizeFrom = messages.map((message, at) => {
    const before = size;
    if (!stays(at)) size -= sizeOf(message);
    return before;
  });

  let [fits, overflows] = [0, cuts.length];
  let tokensPerCharacter = USUAL_TOKENS_PER_CHARACTER;
  for (let step = 0; overflows - fits > 1; step++) {
    const estimate = cuts.filter((cut) => sizeFrom[cut] * tokensPerCharacter <= budget).length - 1;
    const guess = step < ESTIMATES ? estimate : Math.min(2 * fits, (fits + overflows) >> 1);
    const tried = Math.min(Math.max(guess, fits + 1), overflows - 1);
    const tokens = countTokens(from(cuts[tried]));
    if (tokens <= budget) fits = tried;
    else overflows = tried;
    tokensPerCharacter = tokens / sizeFrom[cuts[tried]];
  }
  return from(cuts[fits]);
}

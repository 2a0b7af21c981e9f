// A schema's grammar on its own, and random walks through it.
import { Checker } from '../../agent/engine/grammar/checker.js';
import { type Expression, Grammar, NOTHING } from '../../agent/engine/grammar/expression.js';
import { SchemaCompiler } from '../../agent/engine/grammar/json-schema.js';
import { json } from '../../agent/engine/grammar/notation.js';
import { parseValue } from '../../agent/engine/grammar/scanner.js';
import { readSchema } from '../../agent/engine/grammar/schema.js';
import type { SeededRandom } from './random-weights.js';

export function compile(written: unknown, lenient = false) {
  const grammar = new Grammar();
  const schema = readSchema(grammar, written, { subject: 'the schema', lenient });
  // As `inTurns` does, without the event loop.
  const inTurns = <T>(work: () => T, turns = 4): T => {
    grammar.renew();
    try {
      return work();
    } catch (error) {
      if (!grammar.isSpent || turns === 1) throw error;
      return inTurns(work, turns - 1);
    }
  };
  const [compiler, checker, notation] = [new SchemaCompiler(grammar), new Checker(grammar), json(grammar)];
  const start = inTurns(() => compiler.compile(schema, notation, 'the schema'));
  const matches = (text: string) => inTurns(() => grammar.matches(start, text));
  /** The check that follows sampling. */
  const passes = (text: string) => inTurns(() => checker.fits(schema, parseValue(text)));
  return { grammar, start, matches, passes };
}

export const pickWith =
  (random: SeededRandom) =>
  <T>(items: readonly T[]): T =>
    items[Math.floor(random.floats(1, 0, 0.99999)[0] * items.length)];

const CLOSERS = [...Buffer.from('"]}')];

/**
 * Takes each kind of step as often as any other, so that rare branches are walked, but a detour seldom, and after a
 * while it prefers to close. Throws at a dead end.
 */
export function wander({ grammar, start }: { grammar: Grammar; start: Expression }, random: SeededRandom): string {
  const pick = pickWith(random);
  const bytes: number[] = [];
  for (let state = start; ; ) {
    grammar.renew();
    const { of, samples } = grammar.classesOf(state);
    const open = samples.filter((byte) => byte < 256 && grammar.after(state, byte) !== NOTHING);
    if (state.complete && (open.length === 0 || pick([true, false, false]))) break;
    if (open.length === 0) throw new Error(`a dead end after ${Buffer.from(bytes)}`);
    const isLong = bytes.length > 60;
    const direct = open.filter((byte) => !grammar.after(state, byte).astray);
    const steps = direct.length > 0 && (isLong || pick([...Array(20).keys()]) > 0) ? direct : open;
    const closers = steps.filter((byte) => CLOSERS.some((closer) => of[closer] === of[byte]));
    const kind = of[pick(isLong && closers.length > 0 && pick([true, true, true, false]) ? closers : steps)];
    if (bytes.length > 5000) throw new Error(`no end to ${Buffer.from(bytes.slice(0, 300))}`);
    const byte = pick([...of.subarray(0, 256).keys()].filter((each) => of[each] === kind));
    bytes.push(byte);
    state = grammar.after(state, byte);
  }
  return new TextDecoder('utf-8', { fatal: true }).decode(Uint8Array.from(bytes));
}

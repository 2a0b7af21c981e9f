/** Lists whose items come in a fixed order, and those whose members come in any. */
import { type Branch, EMPTY, type Expression, type Grammar, NOTHING } from './expression.js';
import type { Punctuation } from './notation.js';

export interface Size {
  readonly min: number;
  readonly max: number;
}

export interface Member {
  readonly expression: Expression;
  readonly required: boolean;
}

export interface Members extends Partial<Size> {
  /** Each comes at most once. */
  readonly listed: readonly Member[];
  /** It may come again and again. */
  readonly other?: Expression;
  /** Whether `other` is a detour even when no required member is missing. */
  readonly otherIsDetour?: boolean;
}

export function ordered(
  grammar: Grammar,
  { open, separator, close }: Punctuation,
  leading: readonly Expression[],
  others: Expression,
  { min, max }: Size,
): Expression {
  if (min > max) return NOTHING;
  const listed = (leading.length > 0 ? leading : [others]).slice(0, max);
  const more = grammar.sequence(separator, others);
  const tail = grammar.repeat(more, Math.max(0, min - listed.length), max - listed.length);
  const items = listed.reduceRight((rest, item, index) => {
    const from = grammar.sequence(index > 0 ? separator : '', item, rest);
    return index < min ? from : grammar.optional(from);
  }, tail);
  return grammar.sequence(open, items, close);
}

/** There is a state for each set of members that have come, so a state is made only when an answer gets there. */
export function unordered(grammar: Grammar, { open, separator, close }: Punctuation, members: Members): Expression {
  const { other = NOTHING, otherIsDetour, min = 0, max = Infinity } = members;
  const listed = members.listed.filter(({ expression, required }) => required || expression !== NOTHING);
  const required = listed.filter((member) => member.required);
  const most = Math.min(max, other === NOTHING ? listed.length : Infinity);
  if (Math.max(min, required.length) > most || required.some(({ expression }) => expression === NOTHING))
    return NOTHING;

  function rest(left: readonly Member[], count: number, lead: Expression): Expression {
    const missing = left.filter((member) => member.required).length;
    const hasRoom = count + missing < max;
    const followed = (member: Expression, gone?: Member): Branch => {
      const next = (): Expression => rest(gone ? left.filter((each) => each !== gone) : left, count + 1, separator);
      return [member, grammar.later(next)];
    };
    const options = left.filter((each) => hasRoom || each.required).map((each) => followed(each.expression, each));
    const isDetour = missing > 0 || (otherIsDetour && count + left.length >= min);
    const unlisted = followed(!hasRoom ? NOTHING : isDetour ? grammar.detour(other) : other);
    const start = isDetour && options.length === 0 ? grammar.detour(lead) : lead;
    const more = grammar.sequence(start, grammar.branches([...options, unlisted]));
    return grammar.choice([more, missing === 0 && count >= min ? close : NOTHING]);
  }

  return grammar.sequence(
    open,
    grammar.later(() => rest(listed, 0, EMPTY)),
  );
}

/** The ways in which models write values: JSON, Python's literals, and strings between two tags. */
import { ANY_CHARACTER, allBut, asUnits, charactersOf, inQuotes, inUtf8, type Spelling } from './characters.js';
import { EMPTY, type Expression, type Grammar } from './expression.js';
import { withoutMarks } from './symbols.js';

/** One way to write a string. */
export interface Quoting {
  readonly open: string;
  readonly close: string;
  readonly spell: Spelling;
  /** What stands between the two, if the schema sets no limit. */
  readonly any: Expression;
  /** If there are no escapes: all that can be written without ending the string. */
  readonly within?: Expression;
}

export interface Punctuation {
  readonly open: Expression;
  readonly separator: Expression;
  readonly close: Expression;
}

export interface Notation {
  readonly strings: readonly Quoting[];
  readonly keys: readonly Quoting[];
  readonly words: Readonly<Record<'true' | 'false' | 'null', Expression>>;
  readonly array: Punctuation;
  readonly object: Punctuation;
  /** Between a key and its value. */
  readonly assign: Expression;
  /** After each value of an object. */
  readonly terminator: Expression;
  /** After a value that is no string. */
  readonly suffix?: Expression;
  /** Of the values inside an object or array, if that is another. */
  readonly inner?: Notation;
}

const USUAL_INDENT = 20;
/** Bounded, because a model that is kept from what it wants to say would write white space for ever. */
const MOST_SPACE = 64;

function oddSpace(grammar: Grammar): Expression {
  return grammar.detour(grammar.repeat(grammar.choice([...' \t\r\n']), 0, MOST_SPACE));
}

/** White space, or none. */
export function gap(grammar: Grammar): Expression {
  const line = grammar.sequence('\n', grammar.repeat(grammar.choice([' ', '\t']), 0, USUAL_INDENT));
  return grammar.choice([EMPTY, ' ', '\n\n', line, oddSpace(grammar)]);
}

export function commaList(grammar: Grammar, open: string, close: string): Punctuation {
  const space = gap(grammar);
  return {
    open: grammar.sequence(open, space),
    separator: grammar.sequence(oddSpace(grammar), ',', space),
    close: grammar.sequence(space, close),
  };
}

export function assignment(grammar: Grammar, sign: string): Expression {
  return grammar.sequence(oddSpace(grammar), sign, grammar.choice([' ', oddSpace(grammar)]));
}

function quoted(grammar: Grammar, quote: string, isPython: boolean): Quoting {
  const spell = inQuotes(grammar, quote, isPython);
  const characters = [spell(ANY_CHARACTER), asUnits(grammar, [[0, 0x7f]])];
  // Python keeps a backslash that begins no escape, and its templates leave the apostrophe of "it's" as it is.
  if (isPython) characters.push(grammar.sequence('\\', inUtf8(grammar)(allBut(charactersOf('u')))));
  const letter = grammar.choice([grammar.range(0x41, 0x5a), grammar.range(0x61, 0x7a)]);
  if (quote === "'") characters.push(grammar.sequence(quote, letter));
  return { open: quote, close: quote, spell, any: grammar.repeat(grammar.choice(characters)) };
}

/** Without escapes. The reader ends it at `end`. */
export function verbatim(grammar: Grammar, open: string, close: string, end = close): Quoting {
  return { open, close, spell: inUtf8(grammar), any: grammar.without(end), within: grammar.without(withoutMarks(end)) };
}

/** A key without escapes, which has none of the characters in `not`, and no space at its ends. */
export function bareKey(grammar: Grammar, not: string, open = '', close = ''): Quoting {
  const spell = inUtf8(grammar);
  const [inner, outer] = [not, `${not} `].map((each) => spell(allBut([[0, 0x1f], ...charactersOf(each)])));
  const any = grammar.sequence(outer, grammar.optional(grammar.sequence(grammar.repeat(inner), outer)));
  return { open, close, spell, any, within: any };
}

export function json(grammar: Grammar): Notation {
  const strings = [quoted(grammar, '"', false)];
  return {
    strings,
    keys: strings,
    words: { true: grammar.text('true'), false: grammar.text('false'), null: grammar.text('null') },
    array: commaList(grammar, '[', ']'),
    object: commaList(grammar, '{', '}'),
    assign: assignment(grammar, ':'),
    terminator: EMPTY,
  };
}

/** And JSON: a template prints some values with Python's `str`, and others with `tojson`. */
export function python(grammar: Grammar): Notation {
  const strings = ['"', "'"].map((quote) => quoted(grammar, quote, true));
  const words = {
    true: grammar.choice(['true', 'True']),
    false: grammar.choice(['false', 'False']),
    null: grammar.choice(['null', 'None']),
  };
  return { ...json(grammar), strings, keys: strings, words };
}

/** A schema's `pattern` as an expression, and as a test of a finished text. */
import { createContext, Script } from 'node:vm';
import { type AST, RegExpParser } from '@eslint-community/regexpp';
import {
  ANY_CHARACTER,
  allBut,
  type Characters,
  charactersOf,
  common,
  inUtf8,
  LAST_CODE_POINT,
  type Spelling,
} from './characters.js';
import { EMPTY, type Expression, type Grammar, NOTHING, TooComplex } from './expression.js';

export interface Pattern {
  /** As the schema has it. */
  readonly source: string;
  readonly tree: AST.Pattern;
  readonly flags: string;
}

export interface Translation {
  /** It takes every text that the pattern does. */
  readonly expression: Expression;
  /** And no other. */
  readonly exact: boolean;
}

const span = (low: string, high: string): Characters => [[low.charCodeAt(0), high.charCodeAt(0)]];
const LINE_ENDS = charactersOf('\n\r\u2028\u2029');
const LETTERS = [...span('A', 'Z'), ...span('a', 'z')];
const CLASSES: Readonly<Record<string, Characters>> = {
  any: allBut(LINE_ENDS),
  digit: span('0', '9'),
  word: [...span('0', '9'), ...LETTERS, ...charactersOf('_')],
  space: [...LINE_ENDS, ...span('\u2000', '\u200a'), ...charactersOf(' \t\v\f\u00a0\u1680\u202f\u205f\u3000\ufeff')],
};
const PYTHON: Readonly<Record<string, string>> = { '(?P<': '(?<', '\\A': '^', '\\Z': '$', '\\z': '$' };
/** Above this, Unicode has only tags and private characters. */
const LAST_SCANNED = 0x33fff;
const COST_OF_SCAN = 12_000;
const LONGEST_MATCH_MS = 40;

/** Python and Rust let any sign be escaped. The Unicode syntax does not, and only it knows `\p{L}` and emoji. */
function inUnicodeSyntax(part: string): string {
  return PYTHON[part] ?? (/^\\[ !"#%&',:;<=>@_`~-]$/.test(part) ? `\\x${part.charCodeAt(1).toString(16)}` : part);
}

/** Undefined if it is no regular expression. */
export function parsePattern(source: string): Pattern | undefined {
  const ignoresCase = source.startsWith('(?i)');
  const text = source.slice(ignoresCase ? 4 : 0).replace(/\\.|\(\?P</gs, inUnicodeSyntax);
  // Only the older syntax takes a lone brace, or `[\w-.]`.
  for (const unicode of [true, false]) {
    try {
      const tree = new RegExpParser({ ecmaVersion: 2022 }).parsePattern(text, 0, text.length, { unicode });
      return { source, tree, flags: `${unicode ? 'u' : ''}${ignoresCase ? 'i' : ''}` };
    } catch {}
  }
  return undefined;
}

const properties = new Map<string, Characters>();

/** Those that a `\p{…}` matches, as this Node knows them. */
function withProperty(grammar: Grammar, raw: string): Characters {
  const known = properties.get(raw);
  if (known) return known;
  grammar.spend(COST_OF_SCAN);
  const test = new RegExp(raw, 'u');
  const ranges: [number, number][] = [];
  for (let code = 0; code <= LAST_SCANNED; code++) {
    if (!test.test(String.fromCodePoint(code))) continue;
    if (ranges.at(-1)?.[1] === code - 1) ranges[ranges.length - 1][1] = code;
    else ranges.push([code, code]);
  }
  if (test.test(String.fromCodePoint(LAST_CODE_POINT))) ranges.push([LAST_SCANNED + 1, LAST_CODE_POINT]);
  properties.set(raw, ranges);
  return ranges;
}

function inBothCases(characters: Characters): Characters {
  return [...characters, ...common(characters, LETTERS).map(([low, high]) => [low ^ 32, high ^ 32] as const)];
}

/** Where in the text an element begins. Inside a repetition, what follows it is not known either. */
type Position = 'start' | 'inside' | 'unknown' | 'repeated';

/** Each element is built in front of the `rest` that follows it, so a lookahead is an intersection with that. */
export function translate(grammar: Grammar, { tree, flags }: Pattern, spell: Spelling): Translation {
  const anything = grammar.repeat(spell(ANY_CHARACTER));
  const folded = flags.includes('i') ? inBothCases : (characters: Characters): Characters => characters;
  let loosened = Number(flags.includes('i'));

  function loosely(expression: Expression): Expression {
    loosened++;
    return expression;
  }

  function characters(node: AST.Node): Characters {
    if (node.type === 'Character') return folded([[node.value, node.value]]);
    if (node.type === 'CharacterClassRange') return folded([[node.min.value, node.max.value]]);
    if (node.type === 'CharacterSet' && node.kind === 'property') return withProperty(grammar, node.raw);
    if (node.type !== 'CharacterClass' && node.type !== 'CharacterSet') throw new TooComplex();
    const listed = node.type === 'CharacterClass' ? node.elements.flatMap(characters) : CLASSES[node.kind];
    return 'negate' in node && node.negate ? allBut(listed) : listed;
  }

  function assertion(node: AST.Assertion, rest: Expression, at: Position): Expression {
    if (node.kind === 'start' && at === 'start') return rest;
    if (node.kind === 'end' && at !== 'repeated') return rest.complete ? EMPTY : NOTHING;
    if (node.kind !== 'lookahead' || at === 'repeated') return loosely(rest);
    const before = loosened;
    const ahead = alternatives(node.alternatives, anything, at);
    if (!node.negate) return grammar.both(rest, ahead);
    return loosened === before ? grammar.except(rest, ahead) : rest;
  }

  function element(node: AST.Element, rest: Expression, at: Position): Expression {
    switch (node.type) {
      case 'Assertion':
        return assertion(node, rest, at);
      case 'Backreference':
        return loosely(grammar.sequence(anything, rest));
      case 'Group':
      case 'CapturingGroup':
        return alternatives(node.alternatives, rest, at);
      case 'Quantifier':
        if (node.max === 1) return grammar.choice([element(node.element, rest, at), node.min === 0 ? rest : NOTHING]);
        return grammar.sequence(grammar.repeat(element(node.element, EMPTY, 'repeated'), node.min, node.max), rest);
      default:
        return grammar.sequence(spell(characters(node)), rest);
    }
  }

  function alternatives(options: readonly AST.Alternative[], rest: Expression, at: Position): Expression {
    const alternative = ({ elements }: AST.Alternative): Expression => {
      if (at === 'inside' && elements.some(({ raw }) => raw === '^')) return NOTHING;
      const moved = at === 'start' ? elements.findIndex(({ type }) => type !== 'Assertion') : -1;
      const positionOf = (index: number): Position => (moved >= 0 && index > moved ? 'unknown' : at);
      return elements.reduceRight((after, node, index) => element(node, after, positionOf(index)), rest);
    };
    return grammar.choice(options.map(alternative));
  }

  // A pattern may match anywhere in a string, unless it is anchored.
  const later = grammar.sequence(spell(ANY_CHARACTER), anything, alternatives(tree.alternatives, anything, 'inside'));
  const expression = grammar.choice([alternatives(tree.alternatives, anything, 'start'), later]);
  return { expression, exact: loosened === 0 };
}

let sandbox: object | undefined;

/** A `RegExp` can backtrack for hours, and only a script's timeout stops it. The second try is for a busy machine. */
function matchesInTime(pattern: Pattern, text: string, tries = 2): boolean {
  sandbox ??= createContext();
  Object.assign(sandbox, { pattern: new RegExp(pattern.tree.raw, pattern.flags), text });
  try {
    return new Script('pattern.test(text)').runInContext(sandbox, { timeout: LONGEST_MATCH_MS });
  } catch {
    if (tries === 1) throw new TooComplex();
    return matchesInTime(pattern, text, tries - 1);
  }
}

export class PatternMatcher {
  private readonly known = new Map<Pattern, Translation>();
  private readonly spell: Spelling;

  constructor(private readonly grammar: Grammar) {
    this.spell = inUtf8(grammar);
  }

  matches(pattern: Pattern, text: string): boolean {
    const translation = this.known.get(pattern) ?? translate(this.grammar, pattern, this.spell);
    this.known.set(pattern, translation);
    if (!this.grammar.read(translation.expression, Buffer.from(text)).complete) return false;
    return translation.exact || matchesInTime(pattern, text);
  }
}

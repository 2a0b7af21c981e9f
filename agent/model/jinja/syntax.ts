/** A template's syntax tree, from the parser of `@huggingface/jinja`, which exports no types for it. */
import { parse, tokenize } from '@huggingface/jinja';

type Token = ReturnType<typeof tokenize>[number];

export type Name = { type: 'Identifier'; value: string };
export type Keyword = { type: 'KeywordArgumentExpression'; key: Name; value: Expression };
export type Argument =
  Expression | Keyword | { type: 'SpreadExpression' | 'KeywordSpreadExpression'; argument: Expression };
export type Call = { type: 'CallExpression'; callee: Expression; args: Argument[] };
export type Slice = { type: 'SliceExpression'; start?: Expression; stop?: Expression; step?: Expression };
export type Member = { type: 'MemberExpression'; object: Expression; property: Expression | Slice; computed: boolean };

export type Expression =
  | Name
  | Call
  | Member
  | { type: 'StringLiteral'; value: string }
  | { type: 'IntegerLiteral' | 'FloatLiteral'; value: number }
  | { type: 'ArrayLiteral' | 'TupleLiteral'; value: Expression[] }
  | { type: 'ObjectLiteral'; value: Map<Expression, Expression> }
  | { type: 'BinaryExpression'; operator: Token; left: Expression; right: Expression }
  | { type: 'UnaryExpression'; operator: Token; argument: Expression }
  | { type: 'FilterExpression'; operand: Expression; filter: Name | Call }
  | { type: 'TestExpression'; operand: Expression; negate: boolean; test: Name }
  | { type: 'SelectExpression'; lhs: Expression; test: Expression }
  | { type: 'Ternary'; condition: Expression; trueExpr: Expression; falseExpr: Expression };

export type Loop = { type: 'For'; loopvar: Expression; iterable: Expression; body: Block; defaultBlock: Block };

export type Statement =
  | Expression
  | Loop
  | { type: 'If'; test: Expression; body: Block; alternate: Block }
  | { type: 'Set'; assignee: Expression; value: Expression | null; body: Block }
  | { type: 'Macro'; name: Name; args: (Name | Keyword)[]; body: Block }
  | { type: 'CallStatement'; call: Call; callerArgs: (Name | Keyword)[] | null; body: Block }
  | { type: 'FilterStatement'; filter: Name | Call; body: Block }
  | { type: 'Break' }
  | { type: 'Continue' }
  | { type: 'Comment' };

export type Block = readonly Statement[];

/** Begins the name of a filter that stands for a test with an argument. */
export const AS_TEST = 'is ';

/** transformers' tag for what the assistant wrote. It passes its body on, in a scope of its own. */
const GENERATION = /(?<={%-?\s*)(end)?generation(?=\s*-?%})/g;
const KEYWORDS = ['and', 'or', 'if', 'else', 'is', 'in', 'not'];

/** The parser knows no test with an argument, so `x is not sameas y` becomes the filter `x | "is not sameas"(y)`. */
function withTestsAsFilters(tokens: Token[]): Token[] {
  const isWord = (at: number, word: string): boolean => tokens[at]?.type === 'Identifier' && tokens[at].value === word;
  for (let at = 0; at < tokens.length; at++) {
    if (!isWord(at, 'is')) continue;
    const words = tokens.slice(at + 1, at + (isWord(at + 1, 'not') ? 3 : 2)).map(({ value }) => value);
    const next = tokens[at + 1 + words.length];
    const isBare = /Literal$/.test(next?.type) || (next?.type === 'Identifier' && !KEYWORDS.includes(next.value));
    if (!isBare && next?.type !== 'OpenParen') continue;
    const argument: Token[] = isBare
      ? [{ type: 'OpenParen', value: '(' }, next, { type: 'CloseParen', value: ')' }]
      : [next];
    const name: Token = { type: 'Identifier', value: AS_TEST + words.join(' ') };
    tokens.splice(at, words.length + 2, { type: 'Pipe', value: '|' }, name, ...argument);
  }
  return tokens;
}

/** With the options that transformers gives Jinja. `rewrite` is applied to every literal text. */
export function parseTemplate(source: string, rewrite = (text: string): string => text): Block {
  const prepared = source
    .replace(/\r\n?/g, '\n')
    .replace(GENERATION, (_, end) => (end ? 'endfilter' : 'filter string'));
  const tokens = tokenize(prepared, { lstrip_blocks: true, trim_blocks: true });
  for (const token of tokens) {
    if (token.type === 'Text' || token.type === 'StringLiteral') token.value = rewrite(token.value);
  }
  return parse(withTestsAsFilters(tokens)).body as Block;
}

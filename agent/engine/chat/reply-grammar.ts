/** The grammar of a whole reply: a thought, then text, JSON or calls, as the request allows. */
import { setImmediate as nextTurn } from 'node:timers/promises';
import { HexlingError } from '../../errors.js';
import { EMPTY, type Expression, type Grammar, NOTHING } from '../grammar/expression.js';
import { SchemaCompiler } from '../grammar/json-schema.js';
import { gap, json } from '../grammar/notation.js';
import { inTurns } from '../grammar/turns.js';
import { type Calling, parametersOf, type ReplyShape, SCHEMA } from './reply-shape.js';
import type { Tags } from './reply-tags.js';
import type { Callable } from './tool-formats.js';

/** The calls that follow the first opening tag. */
function afterOpening(grammar: Grammar, { format, several }: Calling, tools: Callable[], tags: Tags): Expression {
  const space = gap(grammar);
  const close = format.close ? grammar.sequence(space, tags.either(grammar, format.close)) : EMPTY;
  const block = grammar.sequence(space, format.syntax(grammar, tools, tags, several), close);
  const another = several ? grammar.sequence(space, tags.either(grammar, format.open), block) : NOTHING;
  return grammar.sequence(block, grammar.repeat(another));
}

/** Text and calls, as the model chooses. */
function freely(grammar: Grammar, { format, tools, several }: Calling, tags: Tags, calls: Expression): Expression {
  if (format.head) {
    const anything = grammar.repeat(grammar.range(0, 0xff));
    const head = grammar.sequence(gap(grammar), format.head(grammar, [...tools.keys()]), anything);
    return grammar.choice([grammar.sequence(gap(grammar), calls), grammar.except(anything, head)]);
  }
  const text = grammar.without(tags.marked(format.open));
  return grammar.sequence(text, several ? grammar.repeat(grammar.sequence(calls, text)) : grammar.optional(calls));
}

function continued(grammar: Grammar, answer: Expression, begun: string): Expression {
  const rest = grammar.read(answer, Buffer.from(begun));
  if (rest !== NOTHING) return rest;
  const cause =
    "the assistant's last message is not the beginning of an answer that response_format and tool_choice allow";
  throw new HexlingError('invalid_request', `${cause}; change it, or end with a user's message`);
}

/** `value` is the text's JSON, and `tools` have their arguments. */
function assemble(grammar: Grammar, shape: ReplyShape, value: Expression, tools: Callable[]): Expression {
  const { tags, thought, calls, schema, begun } = shape;
  const [space, end] = [gap(grammar), grammar.detour(gap(grammar))];
  const blocks = calls ? grammar.sequence(afterOpening(grammar, calls, tools, tags), end) : NOTHING;
  const open = calls ? grammar.text(tags.marked(calls.format.open)) : NOTHING;
  const otherOpen = calls?.format.head ? EMPTY : calls?.required ? calls.format.open : NOTHING;
  const called = grammar.sequence(grammar.choice([open, otherOpen]), blocks);
  const isFree = calls && !calls.required && !schema;
  const answer = isFree
    ? freely(grammar, calls, tags, called)
    : grammar.sequence(space, grammar.choice([grammar.sequence(value, end), begun ? NOTHING : called]));
  if (!thought || !(thought.isBegun || thought.isWanted)) return continued(grammar, answer, begun);

  // A model may make its calls without ending its thought, or end it only after them.
  const close = tags.marked(thought.close);
  const early = grammar.sequence(open, blocks, grammar.optional(grammar.sequence(close, end)));
  const endings = [grammar.sequence(close, answer), calls?.format.head ? NOTHING : early, isFree ? EMPTY : NOTHING];
  const rest = grammar.sequence(grammar.without(close), grammar.choice(endings));
  if (thought.isBegun) return rest;
  return grammar.choice([grammar.sequence(space, tags.marked(thought.open), rest), answer]);
}

export async function replyGrammar(grammar: Grammar, shape: ReplyShape): Promise<Expression> {
  const { tags, calls, schema } = shape;
  const compiler = new SchemaCompiler(grammar);
  const [ofText, ofCalls = ofText] = await inTurns(
    grammar,
    () => [json(grammar), calls?.format.notation(grammar, tags)] as const,
  );
  const tools: Callable[] = [];
  for (const [name, parameters] of calls?.tools ?? []) {
    await nextTurn();
    tools.push({
      name,
      values: await inTurns(grammar, () => compiler.compile(parameters, ofCalls, parametersOf(name))),
    });
  }
  const value =
    schema && !calls?.required ? await inTurns(grammar, () => compiler.compile(schema, ofText, SCHEMA)) : NOTHING;
  return inTurns(grammar, () => assemble(grammar, shape, value, tools));
}

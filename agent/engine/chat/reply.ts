/** Turns a request for JSON, tools or thinking into a plain one with a constraint, and reads the result. */
import { setImmediate as nextTurn } from 'node:timers/promises';
import { HexlingError } from '../../errors.js';
import { nestsDeeperThan } from '../../util/values.js';
import { GrammarConstraint } from '../grammar/constraint.js';
import { Grammar } from '../grammar/expression.js';
import { readSchema, type Schema } from '../grammar/schema.js';
import { explainOverflow, inTurns } from '../grammar/turns.js';
import type { PromptEncoder } from '../prompt-encoder.js';
import { MAX_NESTING, MAX_TOOLS, TOOL_NAME } from '../request.js';
import { TextStream } from '../text-stream.js';
import type { Completion, GenerationRequest } from '../types.js';
import { continuesLastMessage } from './conversation.js';
import { replyGrammar } from './reply-grammar.js';
import { ReplyReader, type Stage } from './reply-reader.js';
import { parametersOf, type ReplyShape, SCHEMA } from './reply-shape.js';
import { Tags } from './reply-tags.js';
import { type ToolFormat, tagsOf } from './tool-formats.js';
import type { Tool } from './types.js';

export interface Reply {
  readonly request: GenerationRequest;
  /** The tokens that end a thought. */
  readonly thoughtEnd?: readonly number[];
  /** What `onText` must get for these tokens, in place of what they print. */
  readonly tags?: ReadonlyMap<number, string>;
  stage(): Stage;
  /** Rejects with `invalid_answer` if JSON or a call does not fit its schema. */
  finish(completion: Completion): Promise<Completion>;
}

function refuse(message: string): never {
  throw new HexlingError('invalid_request', message);
}

/** Those that the model may call. */
function callableTools({ tools = [], toolChoice = 'auto', prompt }: GenerationRequest): readonly Tool[] {
  const names = tools.map(({ name }) => name);
  if (tools.length > MAX_TOOLS) refuse(`there are ${tools.length} tools; give at most ${MAX_TOOLS}`);
  if (!names.every((name) => TOOL_NAME.test(name))) refuse("a tool's name must be 1 to 64 letters, digits, _, . or -");
  const twice = names.find((name, index) => names.indexOf(name) < index);
  if (twice) refuse(`two tools are named ${twice}; rename one`);
  if (toolChoice === 'none' || (toolChoice === 'auto' && tools.length === 0)) return [];
  if (!('messages' in prompt)) refuse('tools need a chat template; give messages, not a raw prompt');
  const callable = tools.filter(({ name }) => typeof toolChoice === 'string' || name === toolChoice.name);
  return callable.length > 0 ? callable : refuse('tool_choice asks for a tool that is not in tools; add it there');
}

function schemaOf(grammar: Grammar, { name, parameters = { additionalProperties: false }, strict }: Tool): Schema {
  const schema = readSchema(grammar, parameters, { subject: parametersOf(name), lenient: !strict });
  return { type: ['object'], allOf: [schema] };
}

async function constrain(
  request: GenerationRequest,
  prompts: PromptEncoder,
  plain: ReplyShape,
  tools: readonly Tool[],
  format?: ToolFormat,
): Promise<Reply> {
  const { schema, stop, toolChoice = 'auto', parallelToolCalls = true } = request;
  if (stop?.length && schema) {
    refuse('a stop string could cut the JSON short; leave out stop with response_format');
  }
  if (nestsDeeperThan([schema, ...tools], MAX_NESTING + 2)) refuse(`a schema may nest at most ${MAX_NESTING} deep`);
  await nextTurn();
  const grammar = new Grammar();
  const parameters = new Map<string, Schema>();
  for (const tool of tools) parameters.set(tool.name, await inTurns(grammar, () => schemaOf(grammar, tool)));
  const calls = format && {
    format,
    tools: parameters,
    required: toolChoice !== 'auto',
    several: !format.head && parallelToolCalls && typeof toolChoice === 'string',
  };
  const shape = {
    ...plain,
    calls,
    schema: schema && (await inTurns(grammar, () => readSchema(grammar, schema, { subject: SCHEMA }))),
  };
  const start = await replyGrammar(grammar, shape);
  const constraint = new GrammarConstraint(grammar, start, prompts.requireTokenizer(), shape.tags.byToken);
  return readAs(shape, { ...request, constraint });
}

/** Stop strings are for the text alone, so they are looked for here, after the thinking and the calls are taken out. */
function readAs(shape: ReplyShape, { stop = [], ...request }: GenerationRequest): Reply {
  const stream = new TextStream(stop);
  const stopped = new AbortController();
  let text = '';
  const pass = (piece: string): void => {
    text += piece;
    if (piece !== '') request.onText?.(piece);
  };
  const onText = (piece: string): void => {
    pass(stream.push(Buffer.from(piece)));
    if (stream.stopped) stopped.abort();
  };
  const reader = new ReplyReader(shape, { onText, onReasoning: request.onReasoning });
  const signal = AbortSignal.any([stopped.signal, ...(request.signal ? [request.signal] : [])]);
  return {
    request: { ...request, signal, onText: (piece) => reader.push(piece) },
    thoughtEnd: shape.thought && shape.tags.tokensOf(shape.thought.close),
    tags: shape.tags.byToken,
    stage: () => reader.stage,
    async finish(done) {
      const read = await reader.finish(done).catch((error: unknown) => Promise.reject(explainOverflow(error)));
      pass(stream.flush());
      return { ...read, text, finishReason: stream.stopped && !read.toolCalls ? 'stop' : read.finishReason };
    },
  };
}

export async function planReply(request: GenerationRequest, prompts: PromptEncoder): Promise<Reply> {
  const { prompt } = request;
  const tools = callableTools(request);
  // Rendering many tools is slow, and the prompt has just been rendered.
  if (tools.length > 0) await nextTurn();
  const opening = 'messages' in prompt ? prompts.conversations.opening(prompt.messages, request) : undefined;
  const { thinking: state = 'never', text: begun = '' } = opening ?? {};
  const isFree = tools.length === 0 && !request.schema;
  if (isFree && state === 'never') return { request, stage: () => 'answering', finish: async (done) => done };

  const thinking = state === 'never' ? undefined : prompts.conversations.thoughtFormat;
  const thought = thinking && { ...thinking, isBegun: state === 'begun', isWanted: request.thinking !== false };
  const format = tools.length > 0 ? prompts.conversations.requireToolFormat() : undefined;
  const tags = [...(thought ? [thought.open, thought.close] : []), ...(format ? tagsOf(format) : [])];
  const continues = 'messages' in prompt && continuesLastMessage(prompt.messages);
  const shape = { tags: new Tags(prompts.requireTokenizer(), tags), thought, begun, continues };
  return isFree ? readAs(shape, request) : constrain(request, prompts, shape, tools, format);
}

/** Turns a request for JSON, tools or thinking into a plain one with a constraint, and reads the result. */
import { HexlingError } from '../../errors.js';
import { nestsDeeperThan } from '../../util/values.js';
import { explainOverflow, GrammarConstraint } from '../grammar/constraint.js';
import { Grammar } from '../grammar/expression.js';
import { readSchema, type Schema } from '../grammar/schema.js';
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
  /** Throws `invalid_answer` if JSON or a call does not fit its schema. */
  finish(completion: Completion): Completion;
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

function constrain(
  request: GenerationRequest,
  prompts: PromptEncoder,
  plain: ReplyShape,
  tools: readonly Tool[],
  format?: ToolFormat,
): Reply {
  const { schema, stop, toolChoice = 'auto', parallelToolCalls = true } = request;
  if (stop?.length && schema) {
    refuse('a stop string could cut the JSON short; leave out stop with response_format');
  }
  if (nestsDeeperThan([schema, ...tools], MAX_NESTING + 2)) refuse(`a schema may nest at most ${MAX_NESTING} deep`);
  const grammar = new Grammar();
  const calls = format && {
    format,
    tools: new Map(tools.map((tool) => [tool.name, schemaOf(grammar, tool)])),
    required: toolChoice !== 'auto',
    several: !format.head && parallelToolCalls && typeof toolChoice === 'string',
  };
  const shape = { ...plain, calls, schema: schema && readSchema(grammar, schema, { subject: SCHEMA }) };
  const start = replyGrammar(grammar, shape);
  const constraint = new GrammarConstraint(grammar, start, prompts.requireTokenizer(), shape.tags.byToken);
  return readAs(shape, { ...request, constraint });
}

function withinLimits<T>(work: () => T): T {
  try {
    return work();
  } catch (error) {
    throw explainOverflow(error);
  }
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
    finish(done) {
      const read = withinLimits(() => reader.finish(done));
      pass(stream.flush());
      return { ...read, text, finishReason: stream.stopped && !read.toolCalls ? 'stop' : read.finishReason };
    },
  };
}

export function planReply(request: GenerationRequest, prompts: PromptEncoder): Reply {
  const { prompt } = request;
  const tools = callableTools(request);
  const opening = 'messages' in prompt ? prompts.conversations.opening(prompt.messages, request) : undefined;
  const { thinking: state = 'never', text: begun = '' } = opening ?? {};
  const isFree = tools.length === 0 && !request.schema;
  if (isFree && state === 'never') return { request, stage: () => 'answering', finish: (done) => done };

  const thinking = state === 'never' ? undefined : prompts.conversations.thoughtFormat;
  const thought = thinking && { ...thinking, isBegun: state === 'begun', isWanted: request.thinking !== false };
  const format = tools.length > 0 ? prompts.conversations.requireToolFormat() : undefined;
  const tags = [...(thought ? [thought.open, thought.close] : []), ...(format ? tagsOf(format) : [])];
  const continues = 'messages' in prompt && continuesLastMessage(prompt.messages);
  const shape = { tags: new Tags(prompts.requireTokenizer(), tags), thought, begun, continues };
  return isFree ? readAs(shape, request) : withinLimits(() => constrain(request, prompts, shape, tools, format));
}

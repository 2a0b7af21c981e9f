/** Turns a request for JSON, tools or thinking into a plain one with a constraint, and reads the result. */
import { HexlingError } from '../../errors.js';
import { nestsDeeperThan } from '../../util/values.js';
import { explainOverflow, GrammarConstraint } from '../grammar/constraint.js';
import { Grammar } from '../grammar/expression.js';
import { SchemaCompiler } from '../grammar/json-schema.js';
import type { PromptEncoder } from '../prompt-encoder.js';
import { MAX_NESTING, MAX_TOOLS, TOOL_NAME } from '../request.js';
import { TextStream } from '../text-stream.js';
import type { Completion, GenerationRequest } from '../types.js';
import { END_THINK } from './conversation.js';
import { replyGrammar } from './reply-grammar.js';
import { ReplyReader, type ReplyShape, type Stage } from './reply-reader.js';
import type { Tool } from './types.js';

export interface Reply {
  readonly request: GenerationRequest;
  /** The tokens that end a thought. */
  readonly thoughtEnd?: readonly number[];
  stage(): Stage;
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

function constrain(
  request: GenerationRequest,
  prompts: PromptEncoder,
  plain: ReplyShape,
  tools: readonly Tool[],
): Reply {
  const { schema, stop } = request;
  const tokenizer = prompts.requireTokenizer();
  if (stop?.length && schema) {
    refuse('a stop string could cut the JSON short; leave out stop with response_format');
  }
  if (nestsDeeperThan([schema, ...tools], MAX_NESTING + 2)) refuse(`a schema may nest at most ${MAX_NESTING} deep`);
  const grammar = new Grammar();
  const json = schema && new SchemaCompiler(grammar, schema, { subject: 'the schema' }).compile();
  const format = tools.length > 0 ? prompts.conversations.requireToolFormat() : undefined;
  const calls = format && { format, tools: tools.map((tool) => format.syntax(grammar, tool)) };
  const shape = { ...plain, calls, isJson: json !== undefined };
  const opener = tokenizer.special.control.ids.get(format?.opener ?? '');
  const constraint = new GrammarConstraint(grammar, replyGrammar(grammar, shape, request, json), tokenizer, opener);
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
    stage: () => reader.stage,
    finish(done) {
      const read = reader.finish(done);
      pass(stream.flush());
      return { ...read, text, finishReason: stream.stopped ? 'stop' : read.finishReason };
    },
  };
}

export function planReply(request: GenerationRequest, prompts: PromptEncoder): Reply {
  const tools = callableTools(request);
  const thinking =
    'messages' in request.prompt ? prompts.conversations.opening(request.prompt.messages, request).thinking : 'never';
  const isFree = tools.length === 0 && !request.schema;
  if (isFree && thinking === 'never') return { request, stage: () => 'answering', finish: (done) => done };
  const thoughtEnd = thinking === 'never' ? undefined : prompts.requireTokenizer().encode(`\n${END_THINK}`);
  if (isFree) return { ...readAs({ thinking }, request), thoughtEnd };
  try {
    return { ...constrain(request, prompts, { thinking }, tools), thoughtEnd };
  } catch (error) {
    throw explainOverflow(error);
  }
}

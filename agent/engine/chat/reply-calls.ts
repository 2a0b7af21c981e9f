/** Reads the calls in a part of a reply, and checks them and a JSON answer against their schemas. */
import { randomBytes } from 'node:crypto';
import { HexlingError } from '../../errors.js';
import { Checker } from '../grammar/checker.js';
import { Grammar } from '../grammar/expression.js';
import { parseValue, Scanner } from '../grammar/scanner.js';
import type { Schema } from '../grammar/schema.js';
import { inTurns } from '../grammar/turns.js';
import { toJson, type Value } from '../grammar/values.js';
import type { Calling, ReplyShape } from './reply-shape.js';
import type { Tags } from './reply-tags.js';
import type { Allows, Call } from './tool-formats.js';
import type { ToolCall } from './types.js';

export interface CallsRead {
  readonly calls: Call[];
  /** Of the text that they took. */
  readonly length: number;
  /** How far the text looked like calls. */
  readonly reached: number;
}

/** Those with which `text` begins, as far as they are whole. */
export function readCalls(text: string, { format, tools }: Calling, tags: Tags): CallsRead {
  const scanner = new Scanner(text, format.fence && tags.marked(format.fence));
  let checker: Checker | undefined;
  const allows: Allows = (name, key, value) => {
    checker ??= new Checker(new Grammar());
    return checker.allowsEntry(tools.get(name) ?? {}, key, value);
  };
  const block = (): Call[] => {
    if (!scanner.skip(format.open) && !format.head) scanner.fail();
    const read = format.read(scanner, allows);
    if (format.close) scanner.expect(format.close);
    // With no tag to begin it, only the name tells a call from other JSON.
    return format.head && !tools.has(read[0].name) ? scanner.fail() : read;
  };
  const calls: Call[] = [];
  let length = 0;
  for (let read = scanner.attempt(block); read; read = scanner.attempt(block)) {
    calls.push(...read);
    length = scanner.at;
  }
  return { calls, length, reached: scanner.at };
}

export function refuseAnswer(cause: string): never {
  throw new HexlingError('invalid_answer', `${cause}; ask again, and say in the prompt what is needed`);
}

/** The calls of a reply that has ended, once they and its JSON have passed. Rejects with `invalid_answer`. */
export async function checkReply(
  { calls, schema, begun }: ReplyShape,
  made: readonly Call[],
  wholeText: string | undefined,
): Promise<ToolCall[]> {
  const grammar = new Grammar();
  const checker = new Checker(grammar);
  const check = async (against: Schema, value: Value, subject: string): Promise<void> => {
    const fault = await inTurns(grammar, () => checker.faultOf(against, value));
    const where = fault?.path && ` at ${JSON.stringify(fault.path.slice(-120))}`;
    if (fault) refuseAnswer(`${subject} breaks the schema's "${fault.keyword}"${where}`);
  };
  for (const { name, values } of made) {
    const unknown = `the model called ${JSON.stringify(name.slice(0, 64))}, which it may not`;
    await check(calls?.tools.get(name) ?? refuseAnswer(unknown), values, `the model's call of ${name}`);
  }
  if (made.length === 0 && wholeText !== undefined) {
    if (calls?.required) refuseAnswer('the model made no call');
    const value = schema ? parseValue(begun + wholeText) : null;
    if (value === undefined) refuseAnswer("the model's answer is not JSON");
    if (schema) await check(schema, value, "the model's answer");
  }
  return made.map(({ name, values }) => ({
    id: `call_${randomBytes(12).toString('hex')}`,
    name,
    arguments: toJson(values),
  }));
}

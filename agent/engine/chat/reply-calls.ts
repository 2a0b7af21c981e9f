/** Reads the calls in a part of a reply, and checks them and a JSON answer against their schemas. */
import { randomBytes } from 'node:crypto';
import { HexlingError } from '../../errors.js';
import { Checker } from '../grammar/checker.js';
import { Grammar } from '../grammar/expression.js';
import { parseValue, Scanner } from '../grammar/scanner.js';
import type { Schema } from '../grammar/schema.js';
import { toJson, type Value } from '../grammar/values.js';
import type { Calling } from './reply-shape.js';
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

export function invalidAnswer(cause: string): HexlingError {
  return new HexlingError('invalid_answer', `${cause}; ask again, and say in the prompt what is needed`);
}

function check(schema: Schema, value: Value, subject: string): void {
  const fault = new Checker(new Grammar()).faultOf(schema, value);
  if (!fault) return;
  const where = fault.path && ` at ${JSON.stringify(fault.path.slice(-120))}`;
  throw invalidAnswer(`${subject} breaks the schema's "${fault.keyword}"${where}`);
}

export function checkedCall({ name, values }: Call, { tools }: Calling): ToolCall {
  const schema = tools.get(name);
  if (!schema) throw invalidAnswer(`the model called ${JSON.stringify(name.slice(0, 64))}, which it may not`);
  check(schema, values, `the model's call of ${name}`);
  return { id: `call_${randomBytes(12).toString('hex')}`, name, arguments: toJson(values) };
}

export function checkJson(text: string, schema: Schema): void {
  const value = parseValue(text);
  if (value === undefined) throw invalidAnswer("the model's answer is not JSON");
  check(schema, value, "the model's answer");
}

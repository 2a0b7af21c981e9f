/** How each family of models writes a call: the grammar that holds it to that, a reader, and a writer. */
import { EMPTY, type Expression, type Grammar, NOTHING } from '../grammar/expression.js';
import { assignment, bareKey, commaList, gap, json, type Notation, python, verbatim } from '../grammar/notation.js';
import { parseValue, type Scanner } from '../grammar/scanner.js';
import { toJson, type Value } from '../grammar/values.js';
import type { Tags } from './reply-tags.js';
import type { ToolCall } from './types.js';

export interface Call {
  readonly name: string;
  readonly values: Map<string, Value>;
}

export interface Callable {
  readonly name: string;
  /** Its arguments, in the format's notation. */
  readonly values: Expression;
}

/** Whether a tool's schema allows an argument. */
export type Allows = (name: string, key: string, value: Value) => boolean;

/** Its functions are about what stands between `open` and `close`. */
export interface ToolFormat {
  /** A template that matches writes calls this way. */
  readonly sign: RegExp;
  readonly open: string;
  readonly close?: string;
  /** Other tags in a call. */
  readonly inner?: readonly string[];
  /** The tag on both sides of a string. */
  readonly fence?: string;
  /** Set if one call is the whole answer and `open` is optional: what no text begins with. */
  readonly head?: (grammar: Grammar, names: readonly string[]) => Expression;
  /** Whether several calls stand in one pair of tags. */
  readonly isList?: boolean;
  notation(grammar: Grammar, tags: Tags): Notation;
  syntax(grammar: Grammar, tools: readonly Callable[], tags: Tags, several: boolean): Expression;
  read(scanner: Scanner, allows: Allows): Call[];
  spell(calls: readonly Call[]): string;
}

const named = (grammar: Grammar, tools: readonly Callable[], between: Expression | string = ''): Expression =>
  grammar.choice(tools.map(({ name, values }) => grammar.sequence(name, between, values)));

/** With the spaces of Python's `json.dumps`. */
function spaced(value: Value): string {
  if (Array.isArray(value)) return `[${value.map(spaced).join(', ')}]`;
  if (!(value instanceof Map)) return toJson(value);
  return `{${[...value].map(([key, item]) => `${toJson(key)}: ${spaced(item)}`).join(', ')}}`;
}

/** Models mix these up. */
const ARGUMENT_KEYS = ['arguments', 'parameters'];

function jsonPieces(grammar: Grammar): Record<'start' | 'name' | 'values' | 'separator' | 'close', Expression> {
  const { open, separator, close } = commaList(grammar, '{', '}');
  const key = (...keys: string[]): Expression =>
    grammar.sequence(grammar.choice(keys.map(toJson)), assignment(grammar, ':'));
  const start = grammar.sequence(open, grammar.optional(grammar.sequence(key('type'), '"function"', separator)));
  return { start, name: key('name'), values: key(...ARGUMENT_KEYS), separator, close };
}

/** `{"name": "f", "arguments": {…}}`, in either order. */
function asJsonObject(sign: RegExp, open: string, close?: string): ToolFormat {
  return {
    sign,
    open,
    close,
    notation: json,
    syntax(grammar, tools) {
      const { start, name, values, separator, close: end } = jsonPieces(grammar);
      const nameFirst = tools.map((tool) => {
        const given = grammar.sequence(separator, values, tool.values);
        const mayOmit = close !== undefined && grammar.matches(tool.values, '{}');
        return grammar.sequence(toJson(tool.name), mayOmit ? grammar.optional(given) : given);
      });
      const nameLast = (): Expression =>
        grammar.choice(tools.map((tool) => grammar.sequence(tool.values, separator, name, toJson(tool.name))));
      const orders = [
        grammar.sequence(name, grammar.choice(nameFirst)),
        grammar.sequence(grammar.detour(values), grammar.later(nameLast)),
      ];
      return grammar.sequence(start, grammar.choice(orders), end);
    },
    read(scanner) {
      scanner.expect('{');
      const call = scanner.entries(':', '}');
      const name = call.get('name');
      const values = ARGUMENT_KEYS.map((key) => call.get(key)).find(Boolean) ?? (close && new Map());
      return typeof name === 'string' && values instanceof Map ? [{ name, values }] : scanner.fail();
    },
    spell: ([{ name, values }]) => `\n{"name": ${toJson(name)}, "arguments": ${spaced(values)}}\n`,
  };
}

const LLAMA: ToolFormat = {
  ...asJsonObject(/"parameters": /, '<|python_tag|>'),
  head(grammar, names) {
    const { start, name, values, separator } = jsonPieces(grammar);
    return grammar.sequence(start, name, grammar.choice(names.map(toJson)), separator, values);
  },
  spell: ([{ name, values }]) => `{"name": ${toJson(name)}, "parameters": ${spaced(values)}}`,
};

/** A line break before it is no part of the value. */
const END_OF_VALUE = '</parameter>\n';

/** A tag for each argument. Strings have no quotes, so only the schema can tell `"7"` from `7`. */
const QWEN_3_5: ToolFormat = {
  sign: /<parameter=/,
  open: '<tool_call>',
  close: '</tool_call>',
  notation(grammar) {
    const nested = python(grammar);
    const lines = verbatim(grammar, '', '\n', END_OF_VALUE);
    return {
      ...nested,
      keys: [bareKey(grammar, '>', '<parameter=', '>\n')],
      object: { open: gap(grammar), separator: EMPTY, close: grammar.text('</function>') },
      assign: EMPTY,
      terminator: grammar.sequence(END_OF_VALUE, gap(grammar)),
      inner: {
        ...nested,
        strings: [lines, { ...lines, close: '', within: grammar.without('\n') }],
        suffix: grammar.optional('\n'),
        inner: nested,
      },
    };
  },
  syntax: (grammar, tools) => grammar.sequence('<function=', named(grammar, tools, '>')),
  read(scanner, allows) {
    scanner.expect('<function=');
    const [name, values] = [scanner.until('>'), new Map<string, Value>()];
    while (!scanner.skip('</function>')) {
      scanner.expect('<parameter=');
      const [key, text] = [scanner.until('>\n'), scanner.until(END_OF_VALUE).replace(/\n$/, '')];
      const value = text === text.trim() ? parseValue(text) : undefined;
      values.set(key, value !== undefined && typeof value !== 'string' && allows(name, key, value) ? value : text);
    }
    return [{ name, values }];
  },
  spell([{ name, values }]) {
    const text = (value: Value): string => (typeof value === 'string' ? value : spaced(value));
    const parameters = [...values].map(([key, value]) => `<parameter=${key}>\n${text(value)}\n${END_OF_VALUE}`);
    return `\n<function=${name}>\n${parameters.join('')}</function>\n`;
  },
};

/** `call:f{key:value}`, with bare keys. */
function asGemma(sign: RegExp, open: string, close: string, fence: string): ToolFormat {
  const text = (value: Value): string => {
    if (Array.isArray(value)) return `[${value.map(text)}]`;
    if (value instanceof Map) return `{${[...value].map(([key, item]) => `${key}:${text(item)}`)}}`;
    return typeof value === 'string' ? fence + value + fence : toJson(value);
  };
  return {
    sign,
    open,
    close,
    fence,
    notation(grammar, tags) {
      const strings = [verbatim(grammar, tags.marked(fence), tags.marked(fence)), ...json(grammar).strings];
      return { ...python(grammar), strings, keys: [bareKey(grammar, ':,{}<"\''), ...strings] };
    },
    syntax: (grammar, tools) => grammar.sequence('call:', named(grammar, tools)),
    read(scanner) {
      scanner.expect('call:');
      return [{ name: scanner.until('{'), values: scanner.entries(':', '}') }];
    },
    spell: ([{ name, values }]) => `call:${name}${text(values)}`,
  };
}

/** `[f(key="value"), g()]` */
const LFM2: ToolFormat = {
  sign: /<\|tool_(call|list)_start\|>|List of tools: \[/,
  open: '<|tool_call_start|>',
  close: '<|tool_call_end|>',
  isList: true,
  notation(grammar) {
    const inner = python(grammar);
    const keys = [bareKey(grammar, '=,()"\''), ...inner.keys];
    return { ...inner, keys, object: commaList(grammar, '(', ')'), assign: assignment(grammar, '='), inner };
  },
  syntax(grammar, tools, _, several) {
    const [{ open, separator, close }, call] = [commaList(grammar, '[', ']'), named(grammar, tools)];
    return grammar.sequence(open, call, grammar.repeat(several ? grammar.sequence(separator, call) : NOTHING), close);
  },
  read(scanner) {
    scanner.expect('[');
    return scanner.list(']', () => ({ name: scanner.until('(').trim(), values: scanner.entries('=', ')') }));
  },
  spell(calls) {
    const text = (value: Value): string =>
      value === null ? 'None' : typeof value === 'boolean' ? (value ? 'True' : 'False') : spaced(value);
    const entries = ({ values }: Call): string[] => [...values].map(([key, value]) => `${key}=${text(value)}`);
    return `[${calls.map((call) => `${call.name}(${entries(call).join(', ')})`).join(', ')}]`;
  },
};

const ARGS = '[ARGS]';

const MINISTRAL: ToolFormat = {
  // Mistral Small 3.2 puts an id before the arguments.
  sign: /^(?!.*\[CALL_ID\]).*\[ARGS\]/s,
  open: '[TOOL_CALLS]',
  inner: [ARGS],
  notation: json,
  syntax: (grammar, tools, tags) => named(grammar, tools, grammar.sequence(tags.either(grammar, ARGS), gap(grammar))),
  read(scanner) {
    const name = scanner.until(ARGS).trim();
    scanner.expect('{');
    return [{ name, values: scanner.entries(':', '}') }];
  },
  spell: ([{ name, values }]) => name + ARGS + spaced(values),
};

const FORMATS: readonly ToolFormat[] = [
  QWEN_3_5,
  // Qwen2.5, Qwen3, Granite 4 and SmolLM3
  asJsonObject(/<tool_call>/, '<tool_call>', '</tool_call>'),
  asGemma(/<\|tool_call>/, '<|tool_call>', '<tool_call|>', '<|"|>'),
  asGemma(/<start_function_call>/, '<start_function_call>', '<end_function_call>', '<escape>'),
  // Some of LFM2's templates ask for JSON.
  asJsonObject(/<\|tool_call_start\|>\\n\{"name"/, LFM2.open, LFM2.close),
  LFM2,
  MINISTRAL,
  LLAMA,
];

export function toolFormatOf(template: string): ToolFormat | undefined {
  return FORMATS.find(({ sign }) => sign.test(template));
}

export function tagsOf({ open, close, fence, inner = [] }: ToolFormat): string[] {
  return [open, close, fence, ...inner].filter((tag) => tag !== undefined);
}

/** Earlier calls as the model would have written them, for a template that does not. */
export function writeCalls(format: ToolFormat, toolCalls: readonly Omit<ToolCall, 'id'>[]): string {
  const calls = toolCalls.map(({ name, arguments: written }) => {
    const values = parseValue(written);
    return { name, values: values instanceof Map ? values : new Map() };
  });
  const [open, close = ''] = format.head ? [''] : [format.open, format.close];
  const blocks = (format.isList ? [calls] : calls.map((call) => [call])).map((each) => format.spell(each));
  return blocks.map((block) => open + block + close).join(blocks[0]?.endsWith('\n') ? '\n' : '');
}

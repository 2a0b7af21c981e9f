/** How each family of models writes a call: the grammar that holds it to that, and the reader for the result. */
import { isRecord, parseOrNothing } from '../../util/values.js';
import type { Expression, Grammar } from '../grammar/expression.js';
import { SchemaCompiler } from '../grammar/json-schema.js';
import { JsonSyntax } from '../grammar/json-syntax.js';
import type { Tool, ToolCall } from './types.js';

export interface ReadCall extends Omit<ToolCall, 'id'> {
  /** Characters of the text that it took. */
  readonly length: number;
}

export interface ToolSyntax {
  readonly call: Expression;
  /** The call with which `text` begins, if it is whole. */
  read(text: string): ReadCall | undefined;
}

export interface ToolFormat {
  /** A template that holds this writes calls this way. */
  readonly sign: string;
  /** Begins each call, after any text. Without one, a call is the whole answer. */
  readonly marker?: string;
  /** A control token that the model may write before a call. */
  readonly opener?: string;
  syntax(grammar: Grammar, tool: Tool): ToolSyntax;
}

const [OPEN, CLOSE] = ['<tool_call>', '</tool_call>'];
const END_OF_VALUE = '\n</parameter>';

function compilerFor(grammar: Grammar, { name, parameters = { properties: {} }, strict }: Tool): SchemaCompiler {
  const subject = `the parameters of the tool ${name}`;
  return new SchemaCompiler(grammar, { ...parameters, type: 'object' }, { subject, lenient: !strict });
}

/** `{"name": "f", "<key>": {…}}` between two texts. */
function jsonSyntax(grammar: Grammar, tool: Tool, key: string, before: string, after: string): ToolSyntax {
  const { name } = tool;
  const json = JsonSyntax.of(grammar);
  const entries = [
    json.entry('name', grammar.text(JSON.stringify(name))),
    json.entry(key, compilerFor(grammar, tool).compile()),
  ];
  const object = json.object(entries.map((expression) => ({ expression, required: true })));
  return {
    call: grammar.sequence(before, object, after),
    read(text) {
      // `after` begins with a line break, which no JSON string holds.
      const end = after === '' ? text.length : text.indexOf(after);
      const call = end < 0 ? undefined : parseOrNothing(text.slice(before.length, end));
      if (!isRecord(call) || call.name !== name || !isRecord(call[key])) return undefined;
      return { name, arguments: JSON.stringify(call[key]), length: end + after.length };
    },
  };
}

/** A tag for each argument. Strings have no quotes, so only the schema can tell `"7"` from `7`. */
function taggedSyntax(grammar: Grammar, tool: Tool): ToolSyntax {
  const { name } = tool;
  const compiler = compilerFor(grammar, tool);
  const [head, foot] = [`${OPEN}\n<function=${name}>\n`, `</function>\n${CLOSE}`];
  const tagOf = (key: string): string => `<parameter=${key}>\n`;
  const parameters = compiler.properties(END_OF_VALUE).map(({ name: key, expression, required }) => {
    const parameter = grammar.sequence(tagOf(key), expression, END_OF_VALUE, '\n');
    return required ? parameter : grammar.optional(parameter);
  });
  const asJson = compiler.properties();
  return {
    call: grammar.sequence(head, ...parameters, foot),
    read(text) {
      if (!text.startsWith(head)) return undefined;
      const entries: [string, unknown][] = [];
      let at = head.length;
      for (const { name: key, expression } of asJson) {
        if (!text.startsWith(tagOf(key), at)) continue;
        const end = text.indexOf(END_OF_VALUE, at + tagOf(key).length);
        if (end < 0) return undefined;
        const written = text.slice(at + tagOf(key).length, end);
        grammar.renew();
        const isJson = !written.startsWith('"') && grammar.matches(expression, written);
        entries.push([key, isJson ? JSON.parse(written) : written]);
        at = end + END_OF_VALUE.length + 1;
      }
      if (!text.startsWith(foot, at)) return undefined;
      return { name, arguments: JSON.stringify(Object.fromEntries(entries)), length: at + foot.length };
    },
  };
}

const FORMATS: readonly ToolFormat[] = [
  // Qwen3.5
  { sign: '<parameter=', marker: OPEN, syntax: taggedSyntax },
  // Qwen2.5 and Qwen3
  {
    sign: OPEN,
    marker: OPEN,
    syntax: (grammar, tool) => jsonSyntax(grammar, tool, 'arguments', `${OPEN}\n`, `\n${CLOSE}`),
  },
  // Llama 3
  {
    sign: '"parameters": ',
    opener: '<|python_tag|>',
    syntax: (grammar, tool) => jsonSyntax(grammar, tool, 'parameters', '', ''),
  },
];

export function toolFormatOf(template: string): ToolFormat | undefined {
  return FORMATS.find(({ sign }) => template.includes(sign));
}

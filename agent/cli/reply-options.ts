/** The flags that ask for JSON, tools and thinking, and printing what they bring. */
import { type Command, Option } from 'commander';
import { HexlingError } from '../errors.js';
import type { PromptMessage } from '../protocol/prompt.js';
import type { ToolCallMessage } from '../protocol/tools.js';
import { printText, terminalSafe } from './output.js';

export interface ReplyFlags {
  readonly schemaFile?: string;
  readonly jsonObject?: boolean;
  readonly toolsFile?: string;
  readonly callTool?: string;
  readonly think: boolean;
}

export function addReplyOptions(command: Command): Command {
  return command
    .option('--schema-file <file>', 'answer in JSON that fits this JSON Schema')
    .addOption(new Option('--json-object', 'answer with any JSON object').conflicts('schemaFile'))
    .option('--tools-file <file>', "tools that the model may call, as OpenAI's JSON list")
    .option('--call-tool <choice>', "auto, none, required or a tool's name")
    .option('--no-think', 'a reasoning model answers without thinking first');
}

/** As the fields of a prompt message. */
export async function replyFieldsFrom(flags: ReplyFlags): Promise<PromptMessage> {
  const { schemaFile, jsonObject, toolsFile, callTool, think } = flags;
  if (!schemaFile && !jsonObject && !toolsFile && !callTool && think) return {};
  const [{ readJsonFile }, { section, validate }, { replyFields }] = await Promise.all([
    import('./json-input.js'),
    import('../protocol/fields.js'),
    import('../protocol/tools.js'),
  ]);
  const named = callTool !== undefined && !['auto', 'none', 'required'].includes(callTool);
  const fields = {
    ...(jsonObject && { response_format: { type: 'json_object' } }),
    ...(schemaFile && {
      response_format: { type: 'json_schema', json_schema: { schema: await readJsonFile(schemaFile) } },
    }),
    tools: toolsFile && (await readJsonFile(toolsFile)),
    tool_choice: named ? { type: 'function', function: { name: callTool } } : callTool,
    enable_thinking: think ? undefined : false,
  };
  return validate(section(replyFields), fields, 'The options', 'usage');
}

/** On stderr, so that a pipe gets the answer alone. */
export function thoughtPrinter(): { onReasoning(text: string): void; end(): void } {
  let open = false;
  return {
    onReasoning(text) {
      open = true;
      process.stderr.write(terminalSafe(text));
    },
    end() {
      if (open) process.stderr.write('\n\n');
      open = false;
    },
  };
}

/** A line of JSON for each. */
export function printToolCalls(calls: readonly ToolCallMessage[] = []): void {
  for (const call of calls) printText(`${JSON.stringify(call)}\n`);
}

/** JSON and calls are for a program to parse, and on stdout nothing shows that they are cut short. */
export function requireWhole(
  { response_format, tools, tool_choice }: Pick<PromptMessage, 'response_format' | 'tools' | 'tool_choice'>,
  finishReason: string,
): void {
  if (finishReason !== 'length' || !(response_format || (tools && tool_choice !== 'none'))) return;
  const remedy = 'Raise --max-tokens or the context, or limit the schema with maxLength and maxItems.';
  throw new HexlingError('context_exceeded', `The answer was cut short, so it may not parse. ${remedy}`);
}

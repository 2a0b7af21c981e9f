/** The parts of a prompt that ask for JSON, tools or thinking, in OpenAI's shapes. */
import { z } from 'zod';
import { MAX_NESTING, MAX_TOOLS, TOOL_NAME } from '../engine/request.js';
import { isRecord, nestsDeeperThan } from '../util/values.js';
import { sectionIn } from './dialect.js';
import { booleanField, choiceField, section, textField } from './fields.js';
import { withSchemaInPlace } from './prompt-dialects.js';

const jsonSchemaField = z
  .custom<Record<string, unknown>>(isRecord, 'must be a JSON Schema object')
  .refine((schema) => !nestsDeeperThan(schema, MAX_NESTING), `must nest at most ${MAX_NESTING} deep`);

const name = textField().regex(TOOL_NAME, 'must be 1 to 64 letters, digits, _, . or -');
const type = choiceField(['function']);
const described = { description: textField().optional(), strict: booleanField().optional() };

export const TOOL_DIALECT = { ignored: ['cache_control'], neutral: { defer_loading: [false] } };

const toolsField = z
  .array(
    sectionIn(TOOL_DIALECT, {
      type,
      function: sectionIn(TOOL_DIALECT, { name, ...described, parameters: jsonSchemaField.optional() }),
    }),
    'must be a list of {"type": "function", "function"}',
  )
  .max(MAX_TOOLS, `must have at most ${MAX_TOOLS} tools`);

// A call is sent back as it came, and OpenAI's libraries add keys of their own to it.
export const toolCallSchema = z.object({
  id: textField(),
  type: z.preprocess((given) => given ?? undefined, z.literal('function', 'must be "function"').default('function')),
  function: z.object({ name, arguments: textField() }, 'must have "name" and "arguments"'),
});

export type ToolCallMessage = z.output<typeof toolCallSchema>;

export const replyFields = {
  response_format: z
    .preprocess(
      withSchemaInPlace,
      section({
        type: choiceField(['text', 'json_object', 'json_schema']),
        json_schema: section({ name: textField().optional(), ...described, schema: jsonSchemaField }).optional(),
      }).refine(
        (format) => (format.type === 'json_schema') === (format.json_schema !== undefined),
        'must have "json_schema" if that is its type, and only then',
      ),
    )
    .optional(),
  tools: toolsField.optional(),
  tool_choice: z
    .union(
      [choiceField(['auto', 'none', 'required']), section({ type, function: section({ name }) })],
      'must be auto, none, required or {"type": "function", "function": {"name"}}',
    )
    .optional(),
  parallel_tool_calls: booleanField().optional(),
  enable_thinking: booleanField().optional(),
  // How OpenAI's clients, and those of other servers, say the same.
  reasoning_effort: choiceField(['none', 'minimal', 'low', 'medium', 'high', 'xhigh', 'max']).optional(),
  chat_template_kwargs: sectionIn(
    { renamed: { thinking: (enable_thinking) => ({ enable_thinking }) } },
    {
      enable_thinking: booleanField().optional(),
      // The others that published templates read.
      preserve_thinking: booleanField().optional(),
      keep_past_thinking: booleanField().optional(),
      reasoning_effort: textField().optional(),
      add_vision_id: booleanField().optional(),
      tools_in_user_message: booleanField().optional(),
      date_string: textField().optional(),
      custom_instructions: textField().optional(),
    },
  ).optional(),
};

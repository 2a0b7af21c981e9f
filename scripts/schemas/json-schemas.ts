/** The JSON Schema of each message and of the configuration, from the schema with which the code reads or writes it. */
import { z } from 'zod';
import { fetchSchema } from '../../agent/protocol/chunks.js';
import { commandAnswerSchema, commandSchema } from '../../agent/protocol/commands.js';
import { handoverSchema, offerSchema } from '../../agent/protocol/handover.js';
import { manifestSchema } from '../../agent/protocol/manifest.js';
import { eventSchema, responseSchema, statusSchema } from '../../agent/protocol/messages.js';
import { policySchema } from '../../agent/protocol/policy/schema.js';
import { cancelSchema, promptSchema } from '../../agent/protocol/prompt.js';
import { releaseMessageSchema } from '../../agent/protocol/release.js';
import { reportedSchema } from '../../agent/protocol/reported.js';
import { rolloutSchema } from '../../agent/protocol/rollout.js';
import { settingsMessageSchema } from '../../agent/protocol/settings.js';
import { stageSchema } from '../../agent/protocol/stage.js';
import { embedSchema, transcribeSchema } from '../../agent/protocol/tasks.js';
import { telemetrySchema } from '../../agent/protocol/telemetry.js';
import { trustListSchema } from '../../agent/protocol/trust-list.js';
import { announcementSchema } from '../../agent/protocol/upload.js';
import { configSchema } from '../../agent/service/config/schema.js';

export const SCHEMAS = {
  prompt: [promptSchema, 'A prompt, with either "messages" or "prompt"'],
  embed: [embedSchema, 'A request for a vector of each text'],
  transcribe: [transcribeSchema, 'A request for the text of a recording'],
  announcement: [announcementSchema, 'A request whose payload is too large for a packet, and will be uploaded'],
  cancel: [cancelSchema, 'Ends the answer to a request'],
  response: [responseSchema, 'A piece of an answer, or its end'],
  status: [statusSchema, 'Whether a device is there'],
  reported: [reportedSchema, 'What is in force on a device, and what it has refused'],
  telemetry: [telemetrySchema, "A device's periodic figures"],
  event: [eventSchema, 'A transition on a device'],
  policy: [policySchema, 'A desired policy'],
  manifest: [manifestSchema, 'A desired model: the body of a signed message'],
  'trust-list': [trustListSchema, 'The keys that devices trust: the body of a message that the root key signed'],
  settings: [settingsMessageSchema, 'Desired settings: the body of a signed message'],
  release: [releaseMessageSchema, 'A desired release of the agent: the body of a signed message'],
  stage: [stageSchema, 'A signed message for some devices, and the one before it for the others'],
  rollout: [rolloutSchema, "A rollout's record: the body of a signed message"],
  offer: [offerSchema, "A busy member's offer of a request to an idle one"],
  handover: [handoverSchema, 'The answer to an offer'],
  command: [commandSchema, 'A maintenance command: the body of a signed message'],
  'command-answer': [commandAnswerSchema, "A device's answer to a command"],
  fetch: [fetchSchema, "A device's request for a range of a model or a release"],
  configuration: [configSchema, "The agent's configuration file"],
} satisfies Record<string, [z.ZodType, string]>;

export type SchemaName = keyof typeof SCHEMAS;

/** zod takes every field that is tidied before it is checked for optional, and leaves out its default. */
function restoreFields({
  zodSchema,
  jsonSchema,
}: {
  zodSchema: z.core.$ZodTypes;
  jsonSchema: z.core.JSONSchema.BaseSchema;
}): void {
  const { def } = zodSchema._zod;
  if (def.type === 'default') jsonSchema.default = def.defaultValue;
  if (def.type !== 'object') return;
  const required = Object.keys(def.shape).filter((key) => !z.safeParse(def.shape[key], undefined).success);
  jsonSchema.required = required.length > 0 ? required : undefined;
}

/** Draft 7, because AsyncAPI's schemas extend it. */
export function jsonSchemaOf(name: SchemaName): object {
  const [schema, description] = SCHEMAS[name];
  const options = { target: 'draft-7', io: 'input', unrepresentable: 'any', override: restoreFields } as const;
  const { $schema, ...body } = z.toJSONSchema(schema, options);
  return { $schema, title: `Hexling ${name}`, description, ...body };
}

/** The signed body on `TARGET/config`: the keys of the configuration that can be set from afar. */
import { z } from 'zod';
import { KV_TYPES } from '../model/ops.js';
import { choiceField, integerField, listField, section, textField } from './fields.js';
import { versionField } from './manifest.js';
import { brokerUrl } from './mqtt/settings.js';
import { targetName } from './topics.js';

const pathOnBoard = textField().regex(/^\//, 'must be an absolute path on the board').optional();
const modelOnBoard = textField().regex(/\S/, 'must not be empty');

function hasNoPassword(url: string): boolean {
  return !URL.canParse(url) || new URL(url).password === '';
}

export const logLevelField = choiceField(['debug', 'info', 'warn', 'error', 'silent']);

export const settingsSchema = section({
  broker: brokerUrl.refine(hasNoPassword, 'must have no password, as the message is not secret').optional(),
  groups: listField(targetName).optional(),
  model: modelOnBoard.optional(),
  models: listField(modelOnBoard).optional(),
  context: integerField(1).optional(),
  kv_type: choiceField(KV_TYPES).optional(),
  parallel: integerField(1, 64).optional(),
  log: section({ level: logLevelField.optional() }).optional(),
  mqtt: section({
    username: textField().optional(),
    password_file: pathOnBoard,
    ca_file: pathOnBoard,
    cert_file: pathOnBoard,
    key_file: pathOnBoard,
  }).optional(),
});

export const settingsMessageSchema = z.object({ version: versionField, settings: settingsSchema });

export type Settings = z.output<typeof settingsSchema>;

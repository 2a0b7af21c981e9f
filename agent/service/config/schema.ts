/**
 * The configuration. Each key is also a variable (`mqtt.ca_file` is HEXLING_MQTT_CA_FILE), and a key that ends in
 * `_file`, `_files` or `_dir` is a path, relative to the configuration file.
 */

import type { z } from 'zod';
import { KV_TYPES } from '../../model/ops.js';
import {
  booleanField,
  choiceField,
  integerField,
  listField,
  numberField,
  section,
  textField,
} from '../../protocol/fields.js';
import { MOST_MEDIA_BYTES } from '../../protocol/media.js';
import { brokerUrl, mqttFields, topicPrefix, topicRoot } from '../../protocol/mqtt/settings.js';
import { logLevelField } from '../../protocol/settings.js';
import { targetName } from '../../protocol/topics.js';
import { SPECULATION_MODES } from '../../runtime/settings.js';

const DAY_SECONDS = 86_400;

export const configSchema = section({
  broker: brokerUrl.optional(),
  device_id: targetName.optional(),
  groups: listField(targetName).default([]),
  topic_root: topicRoot,
  state_dir: textField().optional(),
  sysfs_root: textField().default('/sys'),
  model: textField().optional(),
  models: listField(textField().min(1, 'must not be empty'))
    .refine(({ length }) => length >= 1 && length <= 32, 'must list 1 to 32 models')
    .optional(),
  mmproj: textField().optional(),
  images: booleanField().default(true),
  placement: textField().optional(),
  prefill_placement: textField().optional(),
  threads: integerField(1, 256).optional(),
  context: integerField(1).optional(),
  kv_type: choiceField(KV_TYPES).optional(),
  activations: choiceField(['int8', 'f32']).optional(),
  speculation: choiceField(SPECULATION_MODES).optional(),
  draft_tokens: integerField(1, 7).optional(),
  draft_window: integerField(16).optional(),
  parallel: integerField(1, 64).optional(),
  cache_mb: integerField(0).optional(),
  prefix_reuse: booleanField().default(true),
  mqtt: section({
    ...mqttFields,
    session_expiry_seconds: integerField(0, 2 ** 32 - 1).default(600),
    shared_subscriptions: choiceField(['auto', 'true', 'false']).default('auto'),
    few_subscriptions: booleanField().default(false),
    group_connection: booleanField().optional(),
    reply_prefixes: listField(topicPrefix).default([]),
    embedded_port: integerField(0, 65_535).optional(),
  }).prefault({}),
  prompts: section({
    queue_limit: integerField(0, 1000).default(16),
    max_bytes: integerField(1, 4_000_000).default(64_000),
    max_media_bytes: integerField(1, MOST_MEDIA_BYTES).default(8_000_000),
    max_tokens: integerField(1).default(512),
    timeout_seconds: numberField(0.001, DAY_SECONDS).optional(),
    delta_interval_ms: integerField(0, 60_000).default(50),
    drain_seconds: numberField(0, DAY_SECONDS).default(30),
  }).prefault({}),
  journal: section({
    entries: integerField(1, 100_000).default(2000),
    size_mb: numberField(0.1, 200).default(8),
  }).prefault({}),
  telemetry: section({
    interval_seconds: numberField(0, DAY_SECONDS).default(30),
    prometheus_port: integerField(0, 65_535).optional(),
    prometheus_host: textField().default('127.0.0.1'),
  }).prefault({}),
  log: section({
    level: logLevelField.default('info'),
    prompts: booleanField().default(false),
  }).prefault({}),
  trust_key_files: listField(textField()).default([]),
  root_key_file: textField().optional(),
  updates: section({
    rate_mb_per_second: numberField(0).default(10),
    stagger_seconds: numberField(0, DAY_SECONDS).default(10),
    attempts: integerField(1, 100).default(5),
    retry_seconds: numberField(0, DAY_SECONDS).default(60),
    trial_seconds: numberField(0.001, DAY_SECONDS).default(300),
    probation_seconds: numberField(0, 7 * DAY_SECONDS).default(600),
  }).prefault({}),
  policy: section({ require_signed: booleanField().optional() }).prefault({}),
  thermal: section({ interval_seconds: numberField(0, 10).default(1) }).prefault({}),
  http: section({
    port: integerField(0, 65_535).optional(),
    key_file: textField().optional(),
    max_media_bytes: integerField(1, MOST_MEDIA_BYTES).default(25 * 2 ** 20),
  }).prefault({}),
});

export type Config = z.output<typeof configSchema>;

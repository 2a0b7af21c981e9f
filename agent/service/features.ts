/** What an agent does. Each feature is given the agent before it connects, in this order. */
import type { Feature } from './agent.js';
import { runCommands } from './commands/receiver.js';
import { reportVersions } from './commands/versions.js';
import { watchForDuplicateId } from './duplicate-id.js';
import { reportEngine } from './engine-report.js';
import { serveChatApi } from './http/start.js';
import { restartOnChangedModel } from './model-changed.js';
import { followPolicies } from './policy/feature.js';
import { answerPrompts } from './prompts/topics.js';
import { reportSetAside } from './set-aside-report.js';
import { notifySystemd } from './systemd.js';
import { publishTelemetry } from './telemetry/publisher.js';
import { governHeat } from './thermal/watch.js';
import { loadTrustedKeys } from './trust.js';
import { updateModels } from './updates/feature.js';

export const FEATURES: readonly Feature[] = [
  watchForDuplicateId,
  reportEngine,
  loadTrustedKeys,
  publishTelemetry,
  answerPrompts,
  reportVersions,
  updateModels,
  restartOnChangedModel,
  runCommands,
  notifySystemd,
  followPolicies,
  reportSetAside,
  governHeat,
  serveChatApi,
];

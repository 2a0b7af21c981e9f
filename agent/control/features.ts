/** What an agent does. Each feature is given the agent before it connects, in this order. */
import type { Feature } from './agent.js';
import { runCommands } from './commands/feature.js';
import { reportVersions } from './commands/versions.js';
import { watchForDuplicateId } from './duplicate-id.js';
import { reportEngine } from './engine-report.js';
import { serveChatApi } from './http/feature.js';
import { followPolicies } from './policy/feature.js';
import { answerPrompts } from './prompts/feature.js';
import { notifySystemd } from './service/systemd.js';
import { loadTrustedKeys } from './signing/feature.js';
import { publishTelemetry } from './telemetry/feature.js';
import { governHeat } from './thermal/feature.js';
import { updateModels } from './updates/feature.js';

export const FEATURES: readonly Feature[] = [
  watchForDuplicateId,
  reportEngine,
  loadTrustedKeys,
  publishTelemetry,
  answerPrompts,
  reportVersions,
  updateModels,
  runCommands,
  notifySystemd,
  followPolicies,
  governHeat,
  serveChatApi,
];

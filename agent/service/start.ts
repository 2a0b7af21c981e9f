/** Assembles an agent from its configuration, connects it, and loads its models. */

import { destination, type Logger, pino, stdTimeFunctions } from 'pino';
import { openEngine } from '../engine/engine.js';
import { HexlingError, messageOf } from '../errors.js';
import { resolveModel } from '../model/resolve.js';
import { Link } from '../protocol/mqtt/link.js';
import { credentialsOf, DEFAULT_BROKER, displayUrl } from '../protocol/mqtt/settings.js';
import { brokerShares } from '../protocol/mqtt/sharing.js';
import { MOST_MESSAGE_BYTES } from '../protocol/payload.js';
import { problemOf } from '../protocol/problem.js';
import { targetTopic } from '../protocol/topics.js';
import { lockFolder } from '../store/folder-lock.js';
import { setAsideIn } from '../store/set-aside.js';
import { stateFolder as locateStateFolder, statePath } from '../store/state-folder.js';
import { explainAbsences } from './absence.js';
import { Agent, type AgentParts } from './agent.js';
import { runCommands } from './commands/receiver.js';
import { rememberLogLine } from './commands/recent-logs.js';
import { reportVersions } from './commands/versions.js';
import { defaultDeviceId } from './config/device-id.js';
import type { Config } from './config/schema.js';
import { watchForDuplicateId } from './duplicate-id.js';
import { restartOnChangedModel } from './model-changed.js';
import { reportModels } from './models/report.js';
import { type Identity, identityOf, willOf } from './presence.js';
import { openPromptJournal } from './prompts/journal.js';
import { limitsOf } from './prompts/request.js';
import { answerPrompts } from './prompts/topics.js';
import { AgentUpdater } from './releases/updater.js';
import { receiveSettings } from './settings/receiver.js';
import { SettingsStore } from './settings/store.js';
import { fewFilters, watchSubscriptions } from './subscriptions.js';
import { notifySystemd } from './systemd.js';
import { mostPayloadBytes } from './tasks/question.js';
import { publishTelemetry } from './telemetry/publisher.js';
import { governHeat } from './thermal/watch.js';
import type { Resolve } from './updates/configured-model.js';
import { receiveManifests } from './updates/inbox.js';
import { Updaters } from './updates/updaters.js';

export interface StartOptions extends Partial<Pick<AgentParts, 'openEngine' | 'forgivesPlacement' | 'plugins'>> {
  readonly log?: Logger;
  readonly resolveModel?: Resolve;
}

export interface Started {
  readonly agent: Agent;
  /** Resolves when it is ready or stops. If it cannot start, this says so on `events`, stops the agent and rejects. */
  loadModels(): Promise<void>;
}

const MOST_UNREADABLE_NAMES = 32;

/** JSON lines on stderr. */
function createLogger(level: string): Logger {
  const formatters = { level: (label: string) => ({ level: label }) };
  const stream = destination({ dest: 2, sync: true }).on('error', () => {});
  const write = (line: string): void => {
    rememberLogLine(line);
    stream.write(line);
  };
  return pino({ level, base: undefined, timestamp: stdTimeFunctions.isoTime, formatters }, { write });
}

const clientIdOf = (config: Config, device: string): string =>
  config.mqtt.client_id ?? `${config.topic_root.replaceAll('/', '-')}-${device}`;
const mostPayloadBytesOf = (config: Config): number => Math.max(MOST_MESSAGE_BYTES, mostPayloadBytes(limitsOf(config)));

/** A failure of the system that no part has explained. */
function explained(error: unknown): unknown {
  if (!(error instanceof Error && 'syscall' in error)) return error;
  const remedy = 'Check that what it names exists, that this user may use it, and that the disk is writable.';
  return new HexlingError('io_failed', `Cannot start (${error.message}). ${remedy}`, { cause: error });
}

function createLink(config: Config, url: string, identity: Identity, log: Logger): Link {
  // The embedded broker is known to have no shared subscriptions.
  const sharing = config.broker ? config.mqtt.shared_subscriptions : 'false';
  const link = new Link(
    { ...config.mqtt, url },
    {
      clientId: clientIdOf(config, identity.device),
      mostPayloadBytes: () => mostPayloadBytesOf(config),
      expirySeconds: config.mqtt.session_expiry_seconds,
      will: willOf(identity),
      fewFilters: fewFilters(config, identity.topic),
      startsWithFew: config.mqtt.few_subscriptions,
      canShare: async (self, connection) =>
        sharing === 'auto' ? brokerShares(self, connection, `${identity.topic}/probe`) : sharing === 'true',
    },
  );
  link.on('online', (protocol) =>
    log.info({ broker: displayUrl(url), protocol, device: identity.device }, 'Connected'),
  );
  link.on('offline', (reason, retryInMs) => log.warn({ retry_in_ms: retryInMs }, reason));
  link.on('problem', (problem) => log.error(problem));
  return link;
}

/** All that an agent does, set up before it connects. */
async function startParts(agent: Agent, resolve: Resolve): Promise<Updaters> {
  const { config } = agent;
  agent.report('groups', agent.groups);
  await watchForDuplicateId(agent);
  reportModels(agent);
  watchSubscriptions(agent);
  await explainAbsences(agent);
  await agent.trust.start();
  await publishTelemetry(agent);
  await answerPrompts(agent);
  await reportVersions(agent);
  const updaters = await Updaters.open(agent, resolve);
  receiveManifests(agent, updaters);
  restartOnChangedModel(agent);
  await runCommands(agent);
  notifySystemd(agent);
  await agent.policies.start();
  receiveSettings(agent);
  await AgentUpdater.start(agent);
  await reportUnreadable(agent);
  governHeat(agent);
  if (config.http.port !== undefined) {
    const { listen } = await import('./http/server.js');
    agent.onStop(await listen(agent, config.http.port));
  }
  return updaters;
}

/** The stored files that were set aside, since an event can be missed. */
async function reportUnreadable(agent: Agent): Promise<void> {
  const names = await setAsideIn(agent.folder);
  if (names.length > 0) agent.report('unreadable_files', names.slice(0, MOST_UNREADABLE_NAMES));
}

async function loadModels(agent: Agent, updaters: Updaters): Promise<void> {
  try {
    await updaters.start();
  } catch (error) {
    if (agent.signal.aborted) return;
    agent.presence.emit({ type: 'model_failed', message: messageOf(error) });
    if (agent.settings.isOnTrial) {
      await agent.settings.revert(problemOf(error));
      return agent.relaunch(`its new settings failed. ${messageOf(error)}`);
    }
    await agent.stop({ exitStatus: 1, reason: 'its model did not load' });
    throw error;
  }
  agent.events.emit('loaded');
  await reportUnreadable(agent);
  await agent.models.whenReady();
  if (agent.signal.aborted) return;
  const [first, ...others] = agent.models.inForce;
  const { placement } = first?.loaded?.engine.status() ?? {};
  const more = others.length > 0 && { models: agent.models.inForce.map(({ name }) => name) };
  agent.log.info({ device: agent.deviceId, model: first?.name, placement, ...more }, 'Ready');
  agent.events.emit('ready');
}

/** Resolves with an agent that is connecting and has no model yet. */
export async function startAgent(own: Config, options: StartOptions = {}): Promise<Started> {
  const device = own.device_id ?? (await defaultDeviceId());
  const identity = identityOf(device, targetTopic(own.topic_root, { device }));
  const stateFolder = locateStateFolder(own.state_dir);
  const folder = statePath(stateFolder, 'devices', device);

  const undo: (() => unknown)[] = [await lockFolder(folder)];
  const release = async (): Promise<void> => {
    for (const step of undo.splice(0).reverse()) await step();
  };
  const settings = await SettingsStore.open(folder, device, own);
  let agent: Agent | undefined;
  try {
    const config = settings.configUnder();
    const { log = createLogger(config.log.level) } = options;
    const journal = await openPromptJournal(folder, config.journal);
    undo.push(() => journal.close());

    let url = config.broker;
    if (url === undefined && config.mqtt.embedded_port !== undefined) {
      const { startEmbeddedBroker } = await import('./broker/embedded-broker.js');
      const broker = await startEmbeddedBroker(config.mqtt.embedded_port, {
        agentId: clientIdOf(config, device),
        mostPayloadBytes: () => mostPayloadBytesOf(config),
        warn: (problem) => log.warn(problem),
      });
      undo.push(broker.close);
      url = broker.url;
      log.info({ broker: url }, 'Started a broker');
    }
    const link = createLink(config, url ?? DEFAULT_BROKER, identity, log);
    // A missing secret is a mistake to report now. A missing broker is not: boards boot before their network.
    await credentialsOf(link.settings);

    const parts = { config, log, identity, link, journal, settings, stateFolder, folder, release };
    const started = new Agent({ openEngine, forgivesPlacement: false, ...options, ...parts });
    agent = started;
    const updaters = await startParts(agent, options.resolveModel ?? resolveModel);
    // Not even a broker that already runs on this board is tried: any user could have started it.
    if (url === undefined) log.warn('No broker is configured, so MQTT is off. Set broker, or mqtt.embedded_port.');
    else link.start();
    return { agent, loadModels: () => loadModels(started, updaters) };
  } catch (error) {
    const wasOnTrial = settings.isOnTrial;
    if (wasOnTrial) await settings.revert(problemOf(error));
    await (agent ? agent.stop({ exitStatus: 1, reason: 'it could not start' }) : release());
    if (wasOnTrial && !agent) return startAgent(own, options);
    throw explained(error);
  }
}

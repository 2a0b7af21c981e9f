/** Assembles an agent from its configuration, connects it, and loads its first model. */
import { destination, type Logger, pino, stdTimeFunctions } from 'pino';
import type { Engine, EngineOptions } from '../engine/types.js';
import { HexlingError, messageOf } from '../errors.js';
import { describeProgress, type ProgressListener } from '../model/progress.js';
import { Link } from '../protocol/mqtt/link.js';
import { credentialsOf, DEFAULT_BROKER, displayUrl } from '../protocol/mqtt/settings.js';
import { brokerShares } from '../protocol/mqtt/sharing.js';
import { MOST_MESSAGE_BYTES } from '../protocol/payload.js';
import { targetTopic } from '../protocol/topics.js';
import { lockFolder } from '../store/folder-lock.js';
import { stateFolder as locateStateFolder, statePath } from '../store/state-folder.js';
import { Agent, type Feature } from './agent.js';
import { rememberLogLine } from './commands/recent-logs.js';
import { defaultDeviceId } from './config/device-id.js';
import type { Config } from './config/schema.js';
import { FEATURES } from './features.js';
import { type Identity, identityOf, willOf } from './presence.js';
import { openPromptJournal } from './prompts/journal.js';

export interface StartOptions {
  readonly log?: Logger;
  readonly features?: readonly Feature[];
  readonly openEngine?: (options: EngineOptions) => Promise<Engine>;
}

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

const clientIdOf = (config: Config, device: string): string => `${config.topic_root.replaceAll('/', '-')}-${device}`;
const mostPayloadBytesOf = (config: Config): number => Math.max(MOST_MESSAGE_BYTES, config.prompts.max_bytes);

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

/** Resolves with an agent that is connecting and has no model yet: `loadFirstModel` comes next. */
export async function startAgent(config: Config, options: StartOptions = {}): Promise<Agent> {
  const { log = createLogger(config.log.level), features = FEATURES } = options;
  const device = config.device_id ?? (await defaultDeviceId());
  const identity = identityOf(device, targetTopic(config.topic_root, { device }));
  const stateFolder = locateStateFolder(config.state_dir);
  const folder = statePath(stateFolder, 'devices', device);

  const undo: (() => unknown)[] = [await lockFolder(folder)];
  const release = async (): Promise<void> => {
    for (const step of undo.splice(0).reverse()) await step();
  };
  let agent: Agent | undefined;
  try {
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

    const openEngine = options.openEngine ?? (await import('../engine/engine.js')).openEngine;
    agent = new Agent({ config, log, identity, link, journal, stateFolder, folder, openEngine, release });
    for (const feature of features) agent.hooks.push((await feature(agent)) ?? {});
    // Not even a broker that already runs on this board is tried: any user could have started it.
    if (url === undefined) log.warn('No broker is configured, so MQTT is off. Set broker, or mqtt.embedded_port.');
    else link.start();
    return agent;
  } catch (error) {
    await (agent ? agent.stop() : release());
    throw explained(error);
  }
}

/** A line for each stage and each tenth of it. */
function progressLogger(log: Logger): ProgressListener {
  let logged = '';
  return (progress) => {
    const step = `${progress.stage} ${progress.subject} ${Math.floor((10 * progress.done) / (progress.total || 1))}`;
    if (step !== logged || progress.note) log.info(describeProgress(progress));
    logged = step;
  };
}

async function openConfiguredModel(agent: Agent): Promise<Engine> {
  const { DEFAULT_MODEL, resolveModel } = await import('../model/resolve.js');
  const { config, stateFolder, log, signal } = agent;
  const { verifyPulled } = await import('../model/hub/receipt.js');
  const options = {
    folder: statePath(stateFolder, 'models'),
    signal,
    onProgress: progressLogger(log),
    verifiesLater: true,
  };
  const resolve = (): Promise<string> => resolveModel(config.model ?? DEFAULT_MODEL, options);
  const path = await resolve();
  return agent.openEngine(path).catch(async (error: unknown) => {
    if (await verifyPulled(path, options)) throw error;
    return agent.openEngine(await resolve());
  });
}

/** If the model cannot be loaded, this says so on `events`, stops the agent and rejects. */
export async function loadFirstModel(
  agent: Agent,
  open = (): Promise<Engine> => openConfiguredModel(agent),
): Promise<void> {
  const openFirst = agent.hooks.reduce((otherwise, hooks) => () => hooks.firstEngine?.(otherwise) ?? otherwise(), open);
  try {
    await agent.engine.replace(openFirst);
  } catch (error) {
    if (agent.signal.aborted) return;
    agent.presence.emit({ type: 'model_failed', message: messageOf(error) });
    await agent.stop({ exitStatus: 1 });
    throw explained(error);
  }
  if (agent.signal.aborted) return;
  const { model, placement } = agent.engine.status() ?? {};
  agent.log.info({ device: agent.deviceId, model, placement }, 'Ready');
  agent.presence.setState('ready');
  agent.events.emit('ready');
}

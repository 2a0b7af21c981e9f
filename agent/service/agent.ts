/** A running device, as its features see it. `start.ts` assembles one. */
import { EventEmitter } from 'node:events';
import type { Logger } from 'pino';
import type { Engine, EngineEvent, EngineOptions } from '../engine/types.js';
import { HexlingError, messageOf } from '../errors.js';
import type { Link } from '../protocol/mqtt/link.js';
import type { Incoming } from '../protocol/mqtt/subscriptions.js';
import { EVERY_DEVICE, targetTopic } from '../protocol/topics.js';
import { pluginCacheFolder } from '../store/state-folder.js';
import { atMost } from '../util/at-most.js';
import type { Config } from './config/schema.js';
import { EngineSlot } from './engine-slot.js';
import { type Identity, Presence } from './presence.js';
import type { PromptJournal } from './prompts/journal.js';
import { Responder } from './prompts/responder.js';
import { PromptService } from './prompts/service.js';

export interface Hooks {
  /** Opens every engine, by calling `open`: with other options, or more than once. */
  openEngine?(options: EngineOptions, open: (options: EngineOptions) => Promise<Engine>): Promise<Engine>;
  /** Opens the first engine in place of `otherwise`, which opens the configured model. */
  firstEngine?(otherwise: () => Promise<Engine>): Promise<Engine>;
  /** Rejects if the file of the model in force is damaged. */
  verifyModel?(path: string): Promise<void>;
  /** After the drain, while the engine and the link are still there. */
  stop?(): void | Promise<void>;
}

// biome-ignore lint/suspicious/noConfusingVoidType: a feature without hooks returns nothing
export type Feature = (agent: Agent) => Hooks | void | Promise<Hooks | void>;

export interface TargetMessage extends Incoming {
  /** The topic without its last part: `hexling/devices/<device>` or `hexling/groups/<group>`. */
  readonly target: string;
}

export interface AgentParts {
  readonly config: Config;
  readonly log: Logger;
  readonly identity: Identity;
  readonly link: Link;
  readonly journal: PromptJournal;
  readonly stateFolder: string;
  readonly folder: string;
  readonly openEngine: (options: EngineOptions) => Promise<Engine>;
  /** Gives back what was set up before the agent. */
  readonly release: () => Promise<void>;
}

interface AgentEvents {
  /** The first model is loaded. The broker may still be away. */
  ready: [];
  stopping: [];
  event: [EngineEvent];
}

export class Agent {
  readonly config: Config;
  readonly log: Logger;
  readonly link: Link;
  readonly deviceId: string;
  readonly bootId: string;
  /** `hexling/devices/<device>` */
  readonly topic: string;
  /** `all`, then the configured ones. */
  readonly groups: readonly string[];
  /** The topics of the groups and then of the device: from the weakest to the strongest. */
  readonly targets: readonly string[];
  /** Shared by the agents of one machine. */
  readonly stateFolder: string;
  /** This device's own, and locked. */
  readonly folder: string;
  readonly engine = new EngineSlot();
  readonly presence: Presence;
  readonly prompts: PromptService;
  readonly events = new EventEmitter<AgentEvents>();
  readonly hooks: Hooks[] = [];
  /** Each adds a section to telemetry, and may be async; its numbers also become Prometheus gauges. */
  readonly telemetry = new Map<string, () => unknown>();
  /** Resolves when the agent has stopped, with the exit status that was asked for. */
  readonly stopped: Promise<number>;
  private readonly stopping = new AbortController();
  private markStopped: (status: Promise<number>) => void = () => {};

  constructor(private readonly parts: AgentParts) {
    const { config, log, identity, link, journal } = parts;
    this.config = config;
    this.log = log;
    this.link = link;
    this.deviceId = identity.device;
    this.bootId = identity.bootId;
    this.topic = identity.topic;
    this.groups = [...new Set([EVERY_DEVICE, ...config.groups])];
    this.targets = [...this.groups.map((group) => targetTopic(config.topic_root, { group })), this.topic];
    this.stateFolder = parts.stateFolder;
    this.folder = parts.folder;
    this.presence = new Presence(link, identity);
    const responder = new Responder(link, this.deviceId);
    const emit = (event: EngineEvent): void => this.emit(event);
    this.prompts = new PromptService({ config, log, journal, engine: this.engine, responder, emit });
    this.stopped = new Promise((resolve) => {
      this.markStopped = resolve;
    });
  }

  /** Aborts when the agent begins to stop. */
  get signal(): AbortSignal {
    return this.stopping.signal;
  }

  /**
   * Subscribes to `TARGET/<name>` for the device and each of its groups. With `shared`, one member of a group gets
   * each message. What the handler throws becomes a `message_refused` event.
   */
  subscribe(name: string, handler: (message: TargetMessage) => void | Promise<void>, { shared = false } = {}): void {
    for (const target of this.targets) {
      const handle = async (message: Incoming): Promise<void> => {
        try {
          await handler({ ...message, target });
        } catch (error) {
          this.emit({ type: 'message_refused', topic: message.topic, message: messageOf(error) });
        }
      };
      this.link.subscribe(`${target}/${name}`, handle, { shared: shared && target !== this.topic });
    }
  }

  /** Sets a section of `reported`. An object is merged into what is there. */
  report(section: string, value: unknown): void {
    this.presence.report(section, value);
  }

  /** Logs a transition and publishes it on `events`. */
  emit(event: EngineEvent, level: 'info' | 'error' = 'info'): void {
    const { message, ...details } = event;
    this.log[level]({ event: details }, message);
    this.presence.emit(event);
    this.events.emit('event', event);
  }

  /** Opens a model as configured. To put it in force, pass it to `engine.replace`. */
  openEngine(modelPath: string, overrides: Partial<EngineOptions> = {}): Promise<Engine> {
    const { config } = this;
    const options: EngineOptions = {
      modelPath,
      placement: config.placement,
      prefillPlacement: config.prefill_placement,
      threads: config.threads,
      context: config.context,
      kvType: config.kv_type,
      activations: config.activations,
      speculation: config.speculation,
      draftTokens: config.draft_tokens,
      draftWindow: config.draft_window,
      parallel: config.parallel,
      cacheMb: config.cache_mb,
      prefixReuse: config.prefix_reuse,
      prepareInBackground: true,
      cacheFolder: pluginCacheFolder(this.stateFolder),
      onEvent: (event) => this.emit(event),
    };
    const open = this.hooks.reduce(
      (inner, hooks) => (chosen) => hooks.openEngine?.(chosen, inner) ?? inner(chosen),
      this.parts.openEngine,
    );
    return open({ ...options, ...overrides });
  }

  /** Refuses new prompts with this retryable error, and leaves groups' prompts to others, until the result is called. */
  pause(reason: HexlingError): () => void {
    const { pauses } = this.prompts;
    const report = (): void => this.report('paused', [...pauses][0]?.message);
    pauses.add(reason);
    report();
    const rejoin = this.link.leaveShares();
    return () => {
      pauses.delete(reason);
      rejoin();
      report();
    };
  }

  /** Drains and stops. Prompts that outlast the drain stay in the journal for the next start. */
  stop({ exitStatus = 0, drainMs = this.config.prompts.drain_seconds * 1000 } = {}): Promise<number> {
    if (!this.signal.aborted) {
      this.stopping.abort();
      this.markStopped(this.shutDown(drainMs).then(() => exitStatus));
    }
    return this.stopped;
  }

  private async shutDown(drainMs: number): Promise<void> {
    const warn = (error: unknown): void => this.log.warn(`While stopping: ${messageOf(error)}`);
    this.log.info({ unfinished: this.prompts.unfinished }, 'Stopping');
    this.events.emit('stopping');
    this.pause(new HexlingError('unavailable', 'The device is stopping. Send the prompt again.'));
    if (this.engine.current) await atMost(drainMs, this.prompts.whenIdle());
    this.prompts.stop();
    for (const hooks of this.hooks.toReversed()) await (async () => hooks.stop?.())().catch(warn);
    await this.engine.close().catch(warn);
    await this.prompts.whenIdle();
    this.presence.setState('stopped');
    await this.link.close();
    await this.parts.release();
  }
}

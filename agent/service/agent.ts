/** A running device: what its parts share, and its stop. `start.ts` assembles one. */

import { EventEmitter, once } from 'node:events';
import { join } from 'node:path';
import type { Logger } from 'pino';
import type { EngineEvent } from '../engine/types.js';
import { HexlingError, messageOf } from '../errors.js';
import type { Link } from '../protocol/mqtt/link.js';
import type { Incoming, Subscription } from '../protocol/mqtt/subscriptions.js';
import { payloadFor } from '../protocol/stage.js';
import { EVERY_DEVICE, targetTopic } from '../protocol/topics.js';
import { Device, type DeviceOptions } from '../runtime/device.js';
import { MediaFolder } from '../store/media-folder.js';
import { pluginCacheFolder } from '../store/state-folder.js';
import { atMost } from '../util/at-most.js';
import { SignedClock } from './clock.js';
import type { Config } from './config/schema.js';
import { Models, type ModelsParts } from './models/models.js';
import { PolicyReconciler } from './policy/reconciler.js';
import { type Identity, Presence } from './presence.js';
import type { PromptJournal } from './prompts/journal.js';
import { Responder } from './prompts/responder.js';
import { PromptService } from './prompts/service.js';
import { RELAUNCH_STATUS } from './releases/contract.js';
import type { SettingsStore } from './settings/store.js';
import { Trust } from './trust/trust.js';

export interface TargetMessage extends Incoming {
  /** The topic without its last part: `hexling/devices/<device>` or `hexling/groups/<group>`. */
  readonly target: string;
}

export interface AgentParts
  extends Pick<ModelsParts, 'openEngine' | 'forgivesPlacement'>,
    Pick<DeviceOptions, 'plugins'> {
  readonly config: Config;
  readonly log: Logger;
  readonly identity: Identity;
  readonly link: Link;
  readonly journal: PromptJournal;
  readonly settings: SettingsStore;
  readonly stateFolder: string;
  readonly folder: string;
  /** Gives back what was set up before the agent. */
  readonly release: () => Promise<void>;
}

interface AgentEvents {
  /** The models are loaded. The broker may still be away. */
  ready: [];
  /** The start has loaded each model, or has given up on it. */
  loaded: [];
  stopping: [];
  /** The trusted keys or their roles. */
  keys_changed: [];
  /** An operator wants to hear from the device. */
  roll_call: [];
  event: [EngineEvent];
}

function engineOptionsOf(config: Config): ModelsParts['options'] {
  return {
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
  };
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
  readonly presence: Presence;
  readonly clock = new SignedClock();
  readonly trust: Trust;
  readonly settings: SettingsStore;
  readonly device: Device;
  readonly models: Models;
  readonly policies: PolicyReconciler;
  readonly prompts: PromptService;
  readonly events = new EventEmitter<AgentEvents>().setMaxListeners(0);
  /** Each adds a section to telemetry, and may be async; its numbers also become Prometheus gauges. */
  readonly telemetry = new Map<string, () => unknown>();
  /** Resolves when the agent has stopped, with the exit status that was asked for. */
  readonly stopped: Promise<number>;
  stopReason = 'it was told to';
  private readonly loaded = once(this.events, 'loaded');
  private readonly stopping = new AbortController();
  private readonly stopSteps: ((exitStatus: number) => unknown)[] = [];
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
    this.trust = new Trust(this);
    this.settings = parts.settings;
    const emit = (event: EngineEvent): void => this.emit(event);
    const cacheFolder = pluginCacheFolder(this.stateFolder);
    this.device = new Device({ prepareInBackground: true, cacheFolder, plugins: parts.plugins, onEvent: emit });
    this.policies = new PolicyReconciler(this);
    this.models = new Models({
      ...parts,
      options: { ...engineOptionsOf(config), device: this.device, onEvent: emit },
      underPolicies: (open) => this.policies.open(open),
      emit,
    });
    const responder = new Responder(link, this.deviceId);
    const mediaFolder = new MediaFolder(join(this.folder, 'media'));
    this.prompts = new PromptService({ config, log, journal, mediaFolder, models: this.models, responder, emit });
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
   * each message. With `staged`, the handler gets this device's part of a rollout's stage. What the handler throws becomes a `message_refused` event.
   */
  subscribe(
    name: string,
    handler: (message: TargetMessage) => void | Promise<void>,
    { shared = false, leftovers = false, staged = false, targets = this.targets } = {},
  ): Subscription[] {
    return targets.map((target) => {
      const handle = async (message: Incoming): Promise<void> => {
        try {
          const payload = staged ? payloadFor(this.deviceId, message.payload) : message.payload;
          if (payload) await handler({ ...message, payload, target });
        } catch (error) {
          this.emit({ type: 'message_refused', topic: message.topic, message: messageOf(error) });
        }
      };
      return this.link.subscribe(`${target}/${name}`, handle, { shared: shared && target !== this.topic, leftovers });
    });
  }

  /** Also resolves when the agent begins to stop. */
  async whenLoaded(): Promise<void> {
    await this.loaded;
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

  /** `step` runs after the drain, while the models and the link are still there. The last one added runs first. */
  onStop(step: (exitStatus: number) => unknown): void {
    this.stopSteps.unshift(step);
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
  stop({
    exitStatus = 0,
    drainMs = this.config.prompts.drain_seconds * 1000,
    reason = this.stopReason,
  } = {}): Promise<number> {
    if (!this.signal.aborted) {
      this.stopReason = reason;
      this.stopping.abort();
      this.markStopped(this.shutDown(drainMs, exitStatus).then(() => exitStatus));
    }
    return this.stopped;
  }

  /** Stops, to be started again under the settings and the release that are now on disk. */
  relaunch(reason: string): void {
    void this.stop({ exitStatus: RELAUNCH_STATUS, reason });
  }

  private async shutDown(drainMs: number, exitStatus: number): Promise<void> {
    const warn = (error: unknown): void => this.log.warn(`While stopping: ${messageOf(error)}`);
    this.log.info({ unfinished: this.prompts.unfinished }, 'Stopping');
    this.events.emit('stopping');
    this.events.emit('loaded');
    this.pause(new HexlingError('unavailable', 'The device is stopping. Send the prompt again.'));
    if (this.models.inForce.length > 0) await atMost(drainMs, this.prompts.whenIdle());
    this.prompts.stop();
    for (const step of this.stopSteps) await Promise.resolve(exitStatus).then(step).catch(warn);
    await this.models.close().catch(warn);
    await this.prompts.whenIdle();
    this.presence.setState('stopped');
    await this.link.close();
    await this.parts.release();
  }
}

/**
 * A device's dealings with the other members of its groups. A broker shares requests out blindly, so a busy member offers
 * a new one to those that are idle. It keeps the request until another has it on disk, so an offer can lose nothing.
 */
import { setTimeout as sleep } from 'node:timers/promises';
import { type Handover, handoverSchema, type Offer, offerSchema } from '../../protocol/handover.js';
import { type Incoming, type Subscription, sharedFilter } from '../../protocol/mqtt/subscriptions.js';
import { readMessage } from '../../protocol/payload.js';
import { targetTopic } from '../../protocol/topics.js';
import { atMost } from '../../util/at-most.js';
import { backoffMs } from '../../util/backoff.js';
import type { Agent, TargetMessage } from '../agent.js';
import { named } from '../models/pick.js';
import type { Offered } from './service.js';

/** The broker discards an offer that finds no idle member, and says nothing. */
const LEAST_WAIT_MS = 400;
const LONGEST_WAIT_MS = 3000;
const MOST_OFFERS = 6;
const LONGEST_SEARCH_PAUSE_MS = 600_000;

export class Peers {
  /** The topics of the groups that are known to have another member. */
  private readonly known = new Set<string>();
  private readonly groups: readonly string[];
  private listening?: Subscription[];
  private readonly waiting = new Map<string, (taken: boolean) => void>();
  private roundTripMs = 0;

  constructor(private readonly agent: Agent) {
    const { link, prompts, topic } = agent;
    this.groups = agent.targets.filter((target) => target !== topic);
    agent.subscribe('offer', (message) => this.consider(message), { targets: this.groups, leftovers: true });
    agent.subscribe('handover', (message) => this.hear(message), { targets: [topic] });
    prompts.on('idle', () => this.listen());
    link.on('online', () => void this.search().catch(() => {}));
  }

  /** Resolves when another member has the request, or none will. */
  async offer({ id, message, arrival, model }: Offered): Promise<void> {
    const { link, models, deviceId: from } = this.agent;
    const topic = `${arrival.target}/offer`;
    if (!this.known.has(arrival.target) || !link.online || message.payload.length > link.payloadLimit({ topic }))
      return;
    const request = {
      id,
      task: arrival.task,
      model: model !== undefined && named(models.inForce, model) ? model : undefined,
      payload: message.payload.toString('base64'),
      response_topic: message.responseTopic,
      correlation: message.correlationData?.toString('base64'),
    };
    const payload = JSON.stringify({ from, request } satisfies Offer);
    if (Buffer.byteLength(payload) > link.payloadLimit({ topic })) return;
    await atMost(LEAST_WAIT_MS, this.stopListening());
    for (let offers = 0, isDeclined = true; isDeclined && offers < MOST_OFFERS; offers++) {
      isDeclined = false;
      const began = performance.now();
      const answered = new Promise<boolean>((resolve) => this.waiting.set(id, resolve)).then((taken) => {
        this.roundTripMs = performance.now() - began;
        isDeclined = !taken;
      });
      // A broker that keeps it for an absent member must not hand it over after we have answered.
      void link.publish({ topic, payload, optional: true, expirySeconds: LONGEST_WAIT_MS / 1000 });
      await atMost(Math.min(LONGEST_WAIT_MS, LEAST_WAIT_MS + 2 * this.roundTripMs), answered);
      this.waiting.delete(id);
    }
  }

  private listen(): void {
    if (this.listening || !this.agent.link.canShare) return;
    const options = { targets: this.groups, shared: true };
    this.listening = this.agent.subscribe('offer', (message) => this.consider(message), options);
  }

  /** Only when an offer makes it worthwhile: a device that answers one prompt at a time never changes its subscriptions. */
  private async stopListening(): Promise<void> {
    const ending = this.listening?.map((subscription) => subscription.end()) ?? [];
    this.listening = undefined;
    await Promise.all(ending);
  }

  private async search(): Promise<void> {
    const { link, signal, prompts, deviceId: from } = this.agent;
    const { connections } = link;
    if (prompts.unfinished === 0) this.listen();
    await Promise.all(this.listening?.map(({ made }) => made) ?? []);
    for (let rounds = 0; link.canShare && link.online && link.connections === connections; rounds++) {
      // Some brokers hang up over a message that their rules forbid. Those refuse the subscription too.
      const isAllowed = (group: string): boolean => !link.refused.has(sharedFilter(`${group}/offer`));
      const unknown = this.groups.filter((group) => !this.known.has(group) && isAllowed(group));
      if (unknown.length === 0) return;
      // Twice, since one may be our own share.
      for (const group of [...unknown, ...unknown]) {
        void link.publish({
          topic: `${group}/offer`,
          payload: JSON.stringify({ from }),
          optional: true,
          expirySeconds: 60,
        });
      }
      await sleep(backoffMs(rounds, 4000, LONGEST_SEARCH_PAUSE_MS), undefined, { signal, ref: false });
    }
  }

  private meet(group: string): void {
    const { link, config } = this.agent;
    if (this.known.has(group) || !this.groups.includes(group)) return;
    this.known.add(group);
    // Rules that fix the client id allow no second one, so then it must be asked for.
    if (config.mqtt.group_connection ?? !config.mqtt.client_id) link.holdSharesWithoutSession(group);
  }

  private async consider({ payload, target, retained }: TargetMessage): Promise<void> {
    const { link, prompts, models, config, deviceId } = this.agent;
    const offer = retained ? undefined : readMessage(offerSchema, payload);
    if (!offer || (offer.from === deviceId && !offer.request)) return;
    const { from, request } = offer;
    if (from !== deviceId) this.meet(target);
    let taken = false;
    if (request && prompts.unfinished > 0) void this.stopListening();
    else if (request && models.isReady && (request.model === undefined || named(models.inForce, request.model))) {
      const message: Incoming = {
        topic: target,
        payload: Buffer.from(request.payload, 'base64'),
        retained: false,
        responseTopic: request.response_topic,
        correlationData: request.correlation === undefined ? undefined : Buffer.from(request.correlation, 'base64'),
      };
      taken = await prompts.takeOver(message, { task: request.task, target, model: request.model });
    }
    const answer: Handover = {
      from: deviceId,
      group: target.slice(target.lastIndexOf('/') + 1),
      id: request?.id,
      taken,
    };
    const topic = `${targetTopic(config.topic_root, { device: from })}/handover`;
    void link.publish({ topic, payload: JSON.stringify(answer), optional: true, expirySeconds: 60 });
  }

  private hear({ payload, retained }: TargetMessage): void {
    const { prompts, config, deviceId } = this.agent;
    const answer = retained ? undefined : readMessage(handoverSchema, payload);
    if (!answer) return;
    const { from, group, id, taken } = answer;
    if (from !== deviceId) this.meet(targetTopic(config.topic_root, { group }));
    if (id === undefined) return;
    // Also when the answer comes late, and the request has started here.
    if (taken) prompts.letGo(id);
    this.waiting.get(id)?.(taken);
  }
}

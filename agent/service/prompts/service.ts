/**
 * A request's life on a device, whatever its task. It is on disk before the broker is told that we have it, its final
 * message is on disk before it is published, and an id that the journal knows is never run again.
 */

import { EventEmitter, once } from 'node:events';
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Logger } from 'pino';
import type { EngineEvent } from '../../engine/types.js';
import { HexlingError, messageOf } from '../../errors.js';
import { hashFile } from '../../model/hub/digest.js';
import { quoted } from '../../protocol/fields.js';
import type { FinalMessage } from '../../protocol/messages.js';
import type { Incoming } from '../../protocol/mqtt/subscriptions.js';
import { atMost } from '../../util/at-most.js';
import { cannotLoad } from '../models/models.js';
import type { Need } from '../models/pick.js';
import { answer, timeoutOf } from '../tasks/answer.js';
import { type Asked, type Media, mostPayloadBytes, needsOf } from '../tasks/question.js';
import type { Listeners } from '../tasks/run.js';
import type { Route } from './address.js';
import { type Answerer, runAttempt } from './attempt.js';
import { DiskWatch } from './disk-watch.js';
import type { PromptJournal, Result } from './journal.js';
import { logAccepted, logFinal } from './log.js';
import { type Job, PromptQueue } from './queue.js';
import { type Announced, type Arrival, limitsOf, type Request, readRequest } from './request.js';
import { Uploads } from './uploads.js';

/** Someone on this board who waits for the answer. */
export interface Caller extends Listeners {
  readonly connection: string;
  readonly signal: AbortSignal;
}

/** A group's request that has come while the device is busy. */
export interface Offered {
  readonly id: string;
  readonly message: Incoming;
  readonly arrival: Arrival;
  readonly model?: string;
}

/** Resolves when another member has the request, or none will. */
export type Offerer = (offered: Offered) => Promise<void>;

interface Parts extends Answerer {
  readonly log: Logger;
  readonly journal: PromptJournal;
  readonly emit: (event: EngineEvent) => void;
}

// A prompt that takes the process down must not do so forever.
const MOST_ATTEMPTS = 4;
const MOST_OTHER_ROUTES = 8;

const lacksModel = ({ model = '' }: Arrival): HexlingError =>
  new HexlingError('model_not_found', `This member has no model ${quoted(model)}. Send the request again.`);

const cannotStore = (): HexlingError =>
  new HexlingError('unavailable', 'The device cannot store the prompt. Send it again, or to another device.');

/** Another member of a group may have the model. */
function isRetryable({ code }: HexlingError, { target }: Arrival): boolean {
  return code === 'model_not_found' ? target.split('/').at(-2) !== 'devices' : code !== 'invalid_request';
}

/** A clock that was set back counts as no time having passed. */
const elapsedSince = ({ acceptedAt }: Request): number => Math.max(0, Date.now() - acceptedAt);

export class PromptService extends EventEmitter<{ final: [FinalMessage]; idle: [] }> {
  readonly disk = new DiskWatch((spareBytes) => this.parts.journal.catchUp(spareBytes));
  readonly uploads: Uploads;
  private readonly queue: PromptQueue;
  private stopped = false;
  /** What an earlier process left is waiting for the disk. */
  private stalled = false;

  constructor(private readonly parts: Parts) {
    super();
    this.queue = new PromptQueue(parts.config.prompts.queue_limit, () => this.emit('idle'));
    this.uploads = new Uploads(parts.responder, () => mostPayloadBytes(limitsOf(parts.config)));
  }

  /** While it holds a reason, new prompts are refused with it. */
  get pauses(): Set<HexlingError> {
    return this.queue.pauses;
  }

  /** Accepted, and without a final message yet. */
  get unfinished(): number {
    return this.queue.size;
  }

  /** Resolves when the broker may be told that we have the message. */
  async receive(
    message: Incoming,
    arrival: Arrival,
    { uploaded, offer }: { uploaded?: Buffer; offer?: Offerer } = {},
  ): Promise<void> {
    const { config, journal } = this.parts;
    const reading = readRequest(message, arrival, config, uploaded);
    const { id, route } = reading;
    if ('error' in reading) return this.refuse(id, route, reading.error, false);
    if (arrival.isStray && !journal.get(id)) return this.refuse(id, route, lacksModel(arrival), true);
    if ('announcement' in reading) return this.expect(message, arrival, route, reading);
    const { request, media } = reading;
    const { acknowledge } = request.prompt;
    if (journal.get(id)) return this.repeat(id, route, request.fingerprint, acknowledge);
    const reason = this.reasonToRefuse(needsOf(request), request.sender) ?? (await this.store(id, request, media));
    if (reason) return this.refuse(id, route, reason, isRetryable(reason, arrival));
    const offered = { id, message, arrival, model: request.prompt.model };
    this.begin(id, request, offer && this.unfinished > 0 ? () => offer(offered) : undefined);
  }

  /** Of a busy member's request. False, with no word to the sender, if this device cannot have it. */
  async takeOver(message: Incoming, arrival: Arrival): Promise<boolean> {
    const reading = readRequest(message, arrival, this.parts.config);
    if (!('request' in reading) || this.parts.journal.get(reading.id)) return false;
    const { id, request, media } = reading;
    if (this.reasonToRefuse(needsOf(request), request.sender) ?? (await this.store(id, request, media))) return false;
    this.begin(id, request);
    return true;
  }

  /** Another member has taken a request that was offered. It ends here with no final message. */
  letGo(id: string): void {
    const job = this.queue.get(id);
    if (job?.handover !== 'offered' || job.cancel.signal.aborted) return;
    job.handover = 'taken';
    job.cancel.abort();
  }

  /** For a caller who waits on this board: the same pauses and queue, and no journal, since a restart loses the caller. */
  async answerDirectly(id: string, { question, media }: Asked, caller: Caller): Promise<FinalMessage> {
    const { config, models, log, responder } = this.parts;
    const { connection, signal, ...listeners } = caller;
    const sender = question.prompt.user ? `user ${question.prompt.user}` : connection;
    const reason = this.reasonToRefuse(needsOf(question), sender);
    let final: FinalMessage | undefined = reason && responder.error(id, reason, true);
    if (!final) {
      logAccepted(log, id, question, config.log.prompts);
      const job = this.queue.add(id, sender);
      const answered = answer(question, {
        models,
        defaults: config.prompts,
        heading: { id, type: 'done', device: responder.device },
        job: { sender, signal, timeoutMs: timeoutOf(question, config.prompts) },
        listeners,
        mediumOf: (sha256) => media.get(sha256) as Uint8Array,
      });
      job.ended = Promise.allSettled([answered]).then(() => this.queue.remove(id));
      final = await answered.catch((error) => responder.error(id, error));
      logFinal(log, final, config.log.prompts);
    }
    this.emit('final', final);
    return final;
  }

  /** An unknown id is no error: every member of a group hears its cancel. */
  cancel(id: string): void {
    this.uploads.drop(id);
    this.queue.get(id)?.cancel.abort();
  }

  /** Takes up what an earlier process left. One at a time, so that a crash is laid at the right prompt's door. */
  async recover(): Promise<void> {
    const { emit, models, journal, mediaFolder } = this.parts;
    await mediaFolder.sweep(journal.entries().flatMap(({ request }) => request ?? []));
    if (journal.loss) emit({ type: 'journal_lost', message: journal.loss });
    let turn: Promise<unknown> = models.whenReady();
    for (const { id, request, result, delivered } of journal.entries()) {
      if (result && !delivered) void this.deliver(id, result);
      if (!request) continue;
      const job = this.queue.add(id, request.sender);
      job.ended = this.awaitTurn(turn, request, job).then(() => this.runAgain(id, request, job));
      turn = Promise.all([turn, job.ended]);
    }
  }

  whenIdle(): Promise<void> {
    return this.queue.whenIdle();
  }

  /** Call before closing the models. What is cut short stays in the journal for the next start. */
  stop(): void {
    this.stopped = true;
    this.disk.stop();
  }

  /** Asks for an announced payload, unless it is known already or would be refused. */
  private expect(
    message: Incoming,
    arrival: Arrival,
    route: Route,
    { announcement, announced, sender }: Announced,
  ): void {
    const { id, acknowledge } = announcement;
    const entry = this.parts.journal.get(id);
    const first = entry?.result ?? entry?.request;
    if (first?.announced === announced) return void this.repeat(id, route, first.fingerprint, acknowledge);
    const need = { task: arrival.task, name: arrival.model ?? announcement.model };
    const reason =
      (first ? undefined : this.reasonToRefuse([need], sender)) ??
      this.uploads.announce(announcement, {
        route,
        onWhole: (payload) => this.receive(message, arrival, { uploaded: payload }),
        onDamaged: (error) => this.refuse(id, route, error, false),
      });
    if (reason) this.refuse(id, route, reason, isRetryable(reason, arrival));
  }

  private reasonToRefuse(needs: readonly Need[], sender?: string): HexlingError | undefined {
    const reason = this.queue.reasonToRefuse(sender);
    try {
      if (reason || needs.every((need) => this.parts.models.pick(need)?.state !== 'awaited')) return reason;
      return cannotLoad();
    } catch (error) {
      return error as HexlingError;
    }
  }

  /** A recovered prompt that is cancelled or runs out of time does not wait for those before it. */
  private async awaitTurn(turn: Promise<unknown>, request: Request, { cancel }: Job): Promise<void> {
    const timeoutMs = timeoutOf(request, this.parts.config.prompts);
    const ended = Promise.race([turn, once(cancel.signal, 'abort')]);
    await (timeoutMs ? atMost(timeoutMs - elapsedSince(request), ended) : ended);
  }

  private begin(id: string, request: Request, offer?: () => Promise<void>): void {
    logAccepted(this.parts.log, id, request, this.parts.config.log.prompts);
    const job = this.queue.add(id, request.sender);
    job.handover = offer && 'offered';
    const start = async (): Promise<void> => {
      if (offer) await offer();
      if (job.handover === 'taken') return this.drop(id, request);
      if (request.prompt.acknowledge) this.acknowledge(id, request.route);
      // The broker's acknowledgement leaves first. Else a prompt that kills the process, and has no id, would come back
      // as a new one at every start.
      await nextTurn();
      await this.run(id, request, job, 0);
    };
    job.ended = start();
  }

  private async store(id: string, request: Request, media: Media): Promise<HexlingError | undefined> {
    const { journal, mediaFolder, log } = this.parts;
    try {
      await mediaFolder.write(request, media);
    } catch (error) {
      // A disk with no room for these may have plenty for the journal, so the device stays in its groups.
      log.warn({ id }, messageOf(error));
      await mediaFolder.remove(request);
      return cannotStore();
    }
    try {
      await journal.accept(id, request);
      this.disk.noteSuccess();
      return undefined;
    } catch (error) {
      await mediaFolder.remove(request);
      if (error instanceof HexlingError && error.code !== 'io_failed') return error;
      this.disk.noteFailure(error, Buffer.byteLength(JSON.stringify(request)));
      return cannotStore();
    }
  }

  private refuse(id: string, route: Route, error: HexlingError, retryable: boolean): void {
    const refusal = this.parts.responder.error(id, error, retryable);
    this.parts.log[retryable ? 'debug' : 'info']({ id, code: error.code }, 'Refused a prompt');
    void this.parts.responder.send(route, refusal);
    this.emit('final', refusal);
  }

  private acknowledge(id: string, route: Route): void {
    const { responder } = this.parts;
    void responder.send(route, { id, type: 'accepted', device: responder.device });
  }

  private repeat(id: string, route: Route, fingerprint: string, acknowledge?: boolean): void {
    const entry = this.parts.journal.get(id);
    const first = entry?.result ?? entry?.request;
    if (first?.fingerprint !== fingerprint) {
      const conflict = new HexlingError(
        'id_conflict',
        `The id ${id} was used for another prompt. Give this one a new id.`,
      );
      this.refuse(id, route, conflict, false);
    } else if (entry?.result && !this.queue.get(id)) {
      void this.parts.responder.deliver(route, entry.result.final);
    } else if (this.stalled) {
      this.refuse(id, route, cannotStore(), true);
    } else {
      if (acknowledge) this.acknowledge(id, route);
      const others = this.queue.get(id)?.otherRoutes;
      const key = JSON.stringify(route);
      if (others && others.size < MOST_OTHER_ROUTES && key !== JSON.stringify(first.route)) others.set(key, route);
    }
  }

  private async runAgain(id: string, request: Request, job: Job): Promise<void> {
    const { journal, responder, mediaFolder } = this.parts;
    if (this.stopped) return this.queue.remove(id);
    if ((journal.get(id)?.attempts ?? 0) >= MOST_ATTEMPTS) {
      const cause = `The device stopped ${MOST_ATTEMPTS} times before it could answer`;
      const error = new HexlingError('interrupted', `${cause}. See its log, and send the prompt under a new id.`);
      return this.finish(id, request, job, responder.error(id, error));
    }
    for (const sha256 of request.media ?? []) {
      if (sha256 === (await hashFile(mediaFolder.pathOf(request, sha256), 'sha256').catch(() => {}))) continue;
      const error = new HexlingError(
        'interrupted',
        "Its media were damaged on the device's disk. Send it under a new id.",
      );
      return this.finish(id, request, job, responder.error(id, error));
    }
    // A run that is not counted on disk could take the process down at every start.
    await journal.countAttempt(id).catch(async (error: unknown) => {
      this.disk.noteFailure(error);
      this.stalled = true;
      await this.disk.whenWorking();
      this.stalled = false;
    });
    await this.run(id, request, job, elapsedSince(request));
  }

  private async run(id: string, request: Request, job: Job, elapsedMs: number): Promise<void> {
    const { journal, responder } = this.parts;
    const attempt = journal.get(id)?.attempts ?? 1;
    let final: FinalMessage;
    try {
      final = await runAttempt(this.parts, { id, request, attempt, elapsedMs, signal: job.cancel.signal });
    } catch (error) {
      if (this.stopped) return this.queue.remove(id);
      final = responder.error(id, error);
    }
    await this.finish(id, request, job, final);
  }

  private async finish(id: string, request: Request, job: Job, final: FinalMessage): Promise<void> {
    const { fingerprint, announced, route } = request;
    if (job.handover === 'taken') return this.drop(id, request);
    const result = { fingerprint, announced, route, final };
    await this.parts.journal.finish(id, result).catch((error: unknown) => this.disk.noteFailure(error));
    await this.parts.mediaFolder.remove(request);
    this.queue.remove(id);
    void this.deliver(id, result);
    for (const other of job.otherRoutes.values()) void this.parts.responder.deliver(other, final);
    logFinal(this.parts.log, final, this.parts.config.log.prompts);
    this.emit('final', final);
  }

  private async drop(id: string, request: Request): Promise<void> {
    await this.parts.journal.drop(id).catch((error: unknown) => this.disk.noteFailure(error));
    await this.parts.mediaFolder.remove(request);
    this.queue.remove(id);
    this.parts.log.info({ id }, 'Another member took the prompt');
  }

  private async deliver(id: string, { route, final }: Result): Promise<void> {
    const outcome = await this.parts.responder.deliver(route, final);
    if (outcome === 'dropped') return;
    if (outcome === 'refused') {
      this.parts.emit({
        type: 'answer_refused',
        id,
        message: `The broker does not take the answer on ${route.topic}.`,
      });
    }
    await this.parts.journal.markDelivered(id).catch((error: unknown) => this.disk.noteFailure(error));
  }
}

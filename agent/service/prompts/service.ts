/**
 * A prompt's life on a device. It is on disk before the broker is told that we have it, its final message is on disk
 * before it is published, and an id that the journal knows is never run again.
 */

import { EventEmitter, once } from 'node:events';
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Logger } from 'pino';
import type { EngineEvent, GenerationRequest } from '../../engine/types.js';
import { HexlingError } from '../../errors.js';
import type { FinalMessage } from '../../protocol/messages.js';
import type { Incoming } from '../../protocol/mqtt/subscriptions.js';
import type { PromptMessage } from '../../protocol/prompt.js';
import { atMost } from '../../util/at-most.js';
import { generate } from '../models/generate.js';
import { type Answerer, runAttempt } from './attempt.js';
import { DiskWatch } from './disk-watch.js';
import type { PromptJournal, Result } from './journal.js';
import { logAccepted, logFinal } from './log.js';
import { type Job, PromptQueue } from './queue.js';
import { generationRequestOf, type Request, type Route, readPrompt } from './request.js';

type Listeners = Pick<GenerationRequest, 'signal' | 'onText' | 'onReasoning'>;

interface Parts extends Answerer {
  readonly log: Logger;
  readonly journal: PromptJournal;
  readonly emit: (event: EngineEvent) => void;
}

// A prompt that takes the process down must not do so forever.
const MOST_ATTEMPTS = 4;
const MOST_OTHER_ROUTES = 8;

const cannotStore = (): HexlingError =>
  new HexlingError('unavailable', 'The device cannot store the prompt. Send it again, or to another device.');

/** A clock that was set back counts as no time having passed. */
const elapsedSince = ({ acceptedAt }: Request): number => Math.max(0, Date.now() - acceptedAt);

export class PromptService extends EventEmitter<{ final: [FinalMessage] }> {
  readonly disk = new DiskWatch((spareBytes) => this.parts.journal.catchUp(spareBytes));
  private readonly queue: PromptQueue;
  private stopped = false;
  /** What an earlier process left is waiting for the disk. */
  private stalled = false;

  constructor(private readonly parts: Parts) {
    super();
    this.queue = new PromptQueue(parts.config.prompts.queue_limit);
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
  async receive(message: Incoming, target: string, model?: string): Promise<void> {
    const { config, journal, log } = this.parts;
    const reading = readPrompt(message, target, config, model);
    const { id, route } = reading;
    if ('error' in reading) return this.refuse(id, route, reading.error, false);
    const { request } = reading;
    if (journal.get(id)) return this.repeat(id, request);
    const reason = this.reasonToRefuse(request) ?? (await this.store(id, request));
    // Another member of a group may have the model.
    const isFinal = reason?.code === 'model_not_found' && target.split('/').at(-2) === 'devices';
    if (reason) return this.refuse(id, route, reason, !isFinal);
    logAccepted(log, id, request.prompt, config.log.prompts);
    this.acknowledge(id, request);
    const job = this.queue.add(id, request.sender);
    // The broker's acknowledgement leaves first. Else a prompt that kills the process, and has no id, would come back
    // as a new one at every start.
    job.ended = nextTurn().then(() => this.run(id, request, job, 0));
  }

  /** For a caller who waits on this board: the same pauses and queue, and no journal, since a restart loses the caller. */
  async answerDirectly(
    id: string,
    prompt: PromptMessage,
    connection: string,
    listeners: Listeners,
  ): Promise<FinalMessage> {
    const { config, models, log, responder } = this.parts;
    const request = { prompt, sender: prompt.user ? `user ${prompt.user}` : connection };
    const reason = this.reasonToRefuse(request);
    let final: FinalMessage | undefined = reason && responder.error(id, reason, true);
    if (!final) {
      logAccepted(log, id, prompt, config.log.prompts);
      const job = this.queue.add(id, request.sender);
      const answered = generate(models, { ...generationRequestOf(request, config.prompts), ...listeners });
      job.ended = Promise.allSettled([answered]).then(() => this.queue.remove(id));
      final = await answered.then((answer) => responder.done(id, answer)).catch((error) => responder.error(id, error));
      logFinal(log, final, config.log.prompts);
    }
    this.emit('final', final);
    return final;
  }

  /** An unknown id is no error: every member of a group hears its cancel. */
  cancel(id: string): void {
    this.queue.get(id)?.cancel.abort();
  }

  /** Takes up what an earlier process left. One at a time, so that a crash is laid at the right prompt's door. */
  recover(): void {
    const { emit, models, journal } = this.parts;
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

  private reasonToRefuse({ prompt, sender }: Pick<Request, 'prompt' | 'sender'>): HexlingError | undefined {
    const reason = this.queue.reasonToRefuse(sender);
    try {
      if (reason || this.parts.models.pick({ task: 'chat', name: prompt.model })?.state !== 'awaited') return reason;
      return new HexlingError('unavailable', 'The device cannot load that model. Ask another, or push the model.');
    } catch (error) {
      return error as HexlingError;
    }
  }

  /** A recovered prompt that is cancelled or runs out of time does not wait for those before it. */
  private async awaitTurn(turn: Promise<unknown>, request: Request, { cancel }: Job): Promise<void> {
    const { timeoutMs } = generationRequestOf(request, this.parts.config.prompts);
    const ended = Promise.race([turn, once(cancel.signal, 'abort')]);
    await (timeoutMs ? atMost(timeoutMs - elapsedSince(request), ended) : ended);
  }

  private async store(id: string, request: Request): Promise<HexlingError | undefined> {
    try {
      await this.parts.journal.accept(id, request);
      this.disk.noteSuccess();
      return undefined;
    } catch (error) {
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

  private acknowledge(id: string, { prompt, route }: Request): void {
    const { responder } = this.parts;
    if (prompt.acknowledge) void responder.send(route, { id, type: 'accepted', device: responder.device });
  }

  private repeat(id: string, request: Request): void {
    const entry = this.parts.journal.get(id);
    const first = entry?.result ?? entry?.request;
    const { route } = request;
    if (first?.fingerprint !== request.fingerprint) {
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
      this.acknowledge(id, request);
      const others = this.queue.get(id)?.otherRoutes;
      const key = JSON.stringify(route);
      if (others && others.size < MOST_OTHER_ROUTES && key !== JSON.stringify(first.route)) others.set(key, route);
    }
  }

  private async runAgain(id: string, request: Request, job: Job): Promise<void> {
    const { journal, responder } = this.parts;
    if (this.stopped) return this.queue.remove(id);
    if ((journal.get(id)?.attempts ?? 0) >= MOST_ATTEMPTS) {
      const cause = `The device stopped ${MOST_ATTEMPTS} times before it could answer`;
      const error = new HexlingError('interrupted', `${cause}. See its log, and send the prompt under a new id.`);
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

  private async finish(id: string, { fingerprint, route }: Request, job: Job, final: FinalMessage): Promise<void> {
    const result = { fingerprint, route, final };
    await this.parts.journal.finish(id, result).catch((error: unknown) => this.disk.noteFailure(error));
    this.queue.remove(id);
    void this.deliver(id, result);
    for (const other of job.otherRoutes.values()) void this.parts.responder.deliver(other, final);
    logFinal(this.parts.log, final, this.parts.config.log.prompts);
    this.emit('final', final);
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

/** One request, from the client's side: sent, sent again while it goes unanswered, and ended by its first final message. */

import { HexlingError } from '../../errors.js';
import type { Task } from '../../model/task.js';
import type { AnyDone, ErrorMessage, FetchResponse, PartMessage, ResponseMessage } from '../../protocol/messages.js';
import { joinParts } from '../../protocol/parts.js';
import { errorOf } from '../../protocol/problem.js';
import { TASK_TOPICS } from '../../protocol/tasks.js';
import { describeTarget, type Target, targetName, targetTopic } from '../../protocol/topics.js';
import { backoffMs } from '../../util/backoff.js';
import type { ClientLink } from './connect.js';
import { ModelRoute, type Unanswered } from './model-route.js';
import { AnswerReader, type Listeners } from './reader.js';
import type { Upload } from './upload.js';

export interface ExchangeOptions extends Listeners {
  readonly id: string;
  readonly task: Task;
  /** The request, or with `upload` its announcement. */
  readonly payload: string;
  readonly upload?: Upload;
  readonly target: Target;
  readonly model?: string;
  readonly unanswered: Unanswered;
  readonly resendMs: number;
  readonly waitMs: number;
}

// Once a device has the prompt, it is worth waiting out a restart or a dead link.
const LEAST_PATIENCE_MS = 120_000;
const LONGEST_RESEND_FACTOR = 8;
const FIRST_RETRY_MS = 250;
const MOST_PARTS = 1_000_000;

const brokerRefused = (what: string): HexlingError =>
  new HexlingError('broker_failed', `The broker refused ${what}. Check its access rules.`);

export class Exchange {
  readonly result: Promise<AnyDone>;
  private resolve: (done: AnyDone) => void = () => {};
  private reject: (error: unknown) => void = () => {};
  private readonly route: ModelRoute;
  private readonly reader: AnswerReader;
  private readonly parts = new Map<string, PartMessage[]>();
  /** The device that last showed that it has the prompt. */
  private holder?: string;
  private readonly holders = new Set<string>();
  private refusal?: ErrorMessage;
  private failures = 0;
  private sending = false;
  private cancelling = false;
  private ended = false;
  private resendTimer?: NodeJS.Timeout;
  private patienceTimer?: NodeJS.Timeout;

  constructor(
    private readonly client: ClientLink,
    private readonly options: ExchangeOptions,
  ) {
    const { task, target, model, unanswered } = options;
    this.route = new ModelRoute(
      `${targetTopic(client.root, target)}/${TASK_TOPICS[task]}`,
      'group' in target ? model : undefined,
      unanswered,
    );
    this.reader = new AnswerReader(options);
    this.result = new Promise((resolve, reject) => {
      this.resolve = resolve;
      this.reject = reject;
    });
    this.waitFor(options.waitMs);
    this.send();
  }

  /**
   * The device that has the prompt is asked first: it confirms, or repeats its answer, and no second device starts on
   * it. Only if that device stays silent does the prompt go to the group again.
   */
  send(): void {
    if (this.ended) return;
    const { link, root } = this.client;
    const { task, payload, upload, resendMs, waitMs } = this.options;
    this.sendAfter(resendMs + backoffMs(this.failures, resendMs, resendMs * LONGEST_RESEND_FACTOR) / 2);
    if (!link.online) this.route.reset();
    if (!link.online || this.sending) return;
    const topic = this.holder
      ? `${targetTopic(root, { device: this.holder })}/${TASK_TOPICS[task]}`
      : this.route.next();
    if (!topic) return void this.fail(this.reasonToGiveUp(resendMs / 1000));
    upload?.noteSilence();
    if (this.route.isOnModelTopic) this.sendAfter(Math.min(resendMs, waitMs / 3));
    this.holder = undefined;
    this.failures++;
    this.sending = true;
    // A broker need not keep a prompt for an absent device longer than we wait.
    void link.publish({ topic, payload, expirySeconds: Math.ceil(waitMs / 1000) }).then((outcome) => {
      this.sending = false;
      if (outcome !== 'refused' || this.holders.size > 0) return;
      if (this.route.isOnModelTopic) return this.send();
      this.fail(brokerRefused(`the prompt on ${topic}`));
    });
    if (this.cancelling) this.publishCancel();
  }

  receive(message: ResponseMessage): void {
    if (this.ended) return;
    if (message.type === 'done') this.receiveDone(message);
    else if (message.type === 'error') this.receiveError(message);
    else if (message.type === 'fetch') this.receiveFetch(message);
    else {
      this.noteHolder(message.device);
      this.reader.add(message);
      if (message.type === 'part' && message.index < MOST_PARTS) {
        const parts = this.parts.get(message.device) ?? [];
        this.parts.set(message.device, parts);
        parts[message.index] = message;
      }
    }
  }

  /** The device then ends it with `cancelled` and the text so far. */
  cancel(): void {
    this.cancelling = true;
    this.publishCancel();
  }

  fail(error: unknown): void {
    if (this.ended) return;
    this.end();
    this.reject(error);
  }

  private receiveFetch(fetch: FetchResponse): void {
    const { upload, onUpload } = this.options;
    const { device } = fetch;
    if (!upload || !targetName.safeParse(device).success) return;
    // Without shared subscriptions every member asks. One is enough.
    if (this.holder !== undefined && this.holder !== device) return void this.holders.add(device);
    if (this.cancelling)
      return void this.giveUp(new HexlingError('interrupted', 'It was cancelled while it was being sent.'));
    this.noteHolder(device);
    onUpload?.(fetch.offset, upload.payload.length);
    void upload.serve(fetch).then((outcomes) => {
      if (outcomes.includes('refused')) this.giveUp(brokerRefused(`the upload to device ${device}`));
    });
  }

  private giveUp(error: HexlingError): void {
    if (!this.ended) this.publishCancel();
    this.fail(error);
  }

  private receiveDone(message: AnyDone): void {
    const parts = (this.parts.get(message.device) ?? []).filter((part) => part !== undefined);
    // A resend brings every part again.
    if (message.parts !== undefined && parts.length !== message.parts) return void this.noteHolder(message.device);
    const done = message.parts === undefined ? message : joinParts(message, parts);
    this.reader.finish(done, this.cancelling && done.finish_reason === 'cancelled');
    this.end();
    this.route.noteAnswer(done.model);
    this.holders.delete(done.device);
    if (this.holders.size > 0) this.publishCancel();
    this.resolve(done);
  }

  private receiveError(error: ErrorMessage): void {
    if (!error.retryable) return void this.fail(errorOf(error));
    // One that has fetched the payload may still refuse it.
    if (this.holder !== undefined && this.holder !== error.device) return;
    this.holder = undefined;
    const lacksModel = error.code === 'model_not_found';
    if (!lacksModel) this.route.reset();
    else if (this.route.noteRefusal(error.device))
      return void this.fail(new HexlingError('model_not_found', error.message));
    this.refusal = error;
    this.sendAfter(backoffMs(lacksModel ? 0 : this.failures, FIRST_RETRY_MS, this.options.resendMs));
  }

  private noteHolder(device: string): void {
    // A cancel may have gone out before the prompt arrived.
    if (this.cancelling && !this.holders.has(device)) this.publishCancel();
    this.route.reset();
    this.holder = device;
    this.holders.add(device);
    this.refusal = undefined;
    this.failures = 0;
    this.sendAfter(this.options.resendMs);
    this.waitFor(Math.max(this.options.waitMs, LEAST_PATIENCE_MS));
  }

  private sendAfter(ms: number): void {
    clearTimeout(this.resendTimer);
    this.resendTimer = setTimeout(() => this.send(), ms);
  }

  private waitFor(ms: number): void {
    clearTimeout(this.patienceTimer);
    this.patienceTimer = setTimeout(() => this.giveUp(this.reasonToGiveUp(ms / 1000)), ms);
  }

  private reasonToGiveUp(seconds: number): HexlingError {
    if (this.refusal) return errorOf(this.refusal);
    const who = describeTarget(this.options.target);
    if (!this.client.link.online) {
      return new HexlingError('broker_failed', `Lost the broker while waiting for ${who}. Check the network.`);
    }
    const message =
      this.holders.size > 0
        ? `The ${who} took the prompt, then was silent for ${seconds} s. Check its status, and send the prompt again.`
        : `Nobody answered for ${who} within ${seconds} s. Check the name, and that \`hexling serve\` runs on this broker.`;
    return new HexlingError('unavailable', message);
  }

  private publishCancel(): void {
    const { link, root } = this.client;
    const { id, target } = this.options;
    if (link.online)
      void link.publish({ topic: `${targetTopic(root, target)}/cancel`, payload: JSON.stringify({ id }) });
  }

  private end(): void {
    this.ended = true;
    clearTimeout(this.resendTimer);
    clearTimeout(this.patienceTimer);
  }
}

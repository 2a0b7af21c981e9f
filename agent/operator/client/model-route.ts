/**
 * Where a group's request goes. One for a named model is tried on that model's topic, which only the members that have
 * the model hear. If none answers it goes to the whole group, where a device with one model answers under any name.
 * If it meets a member that has no model for it there, it goes on to those that have one for its task.
 */
import { ANY_MODEL, isModelName, levelOf } from '../../protocol/model-name.js';

/** A name that nobody had costs no further wait for a while. At first that is short: its member may only be restarting. */
const FIRST_SKIP_MS = 10_000;
const LONGEST_SKIP_MS = 600_000;
const MOST_REMEMBERED = 64;
const MOST_REFUSERS = 8;

/** By model topic: how long it is skipped after its latest miss, and until when. */
export type Unanswered = Map<string, { readonly skipMs: number; readonly until: number }>;

export class ModelRoute {
  private readonly modelTopic?: string;
  /** Where the request last went, if nobody has answered there since. */
  private pending?: string;
  private wasMissed = false;
  private wasRefused = false;
  private strays = 0;
  /** On the task's topic, once it has come to that. */
  private refusers?: Set<string>;

  constructor(
    private readonly groupTopic: string,
    private readonly model: string | undefined,
    private readonly unanswered: Unanswered,
  ) {
    if (model !== undefined && isModelName(model)) this.modelTopic = `${groupTopic}/${levelOf(model)}`;
  }

  /** Undefined if no member has a model for the task. */
  next(): string | undefined {
    const { groupTopic, modelTopic, unanswered } = this;
    if (this.refusers) {
      this.pending = this.pending ? undefined : `${groupTopic}/${ANY_MODEL}`;
      return this.pending;
    }
    if (!modelTopic) return groupTopic;
    const [now, last, isMissed] = [performance.now(), unanswered.get(modelTopic), this.pending === modelTopic];
    const isSkipped = last !== undefined && now < last.until;
    if (isMissed && !isSkipped) {
      if (!last && unanswered.size >= MOST_REMEMBERED) unanswered.clear();
      const skipMs = last ? Math.min(LONGEST_SKIP_MS, 2 * last.skipMs) : FIRST_SKIP_MS;
      unanswered.set(modelTopic, { skipMs, until: now + skipMs });
    }
    this.wasMissed ||= isMissed;
    this.pending = (isSkipped || isMissed) && !this.wasRefused ? groupTopic : modelTopic;
    this.wasRefused = false;
    return this.pending;
  }

  /** Whether the request is waiting on a topic that only some members hear. */
  get isOnModelTopic(): boolean {
    return this.pending !== undefined && this.pending !== this.groupTopic;
  }

  /** A device has answered, or the link was cut, so the silence says nothing. */
  reset(): void {
    this.pending = undefined;
  }

  /** With the name of the model that has answered. */
  noteAnswer(model: string): void {
    if (this.modelTopic && model === this.model) this.unanswered.delete(this.modelTopic);
  }

  /** A member lacks the model. True if nobody has it. */
  noteRefusal(device: string): boolean {
    const { refusers, isOnModelTopic } = this;
    if (refusers) {
      // Without shared subscriptions, every member refuses what was sent earlier.
      if (!isOnModelTopic) return false;
      this.reset();
      return refusers.has(device) || refusers.add(device).size >= MOST_REFUSERS;
    }
    // On a broker that allows few subscriptions, every member hears every model's topic.
    if (isOnModelTopic && ++this.strays < MOST_REFUSERS) {
      this.reset();
      return false;
    }
    this.wasRefused = !isOnModelTopic;
    if (this.wasMissed || !this.modelTopic) {
      this.refusers = new Set();
      this.reset();
    }
    return false;
  }
}

/**
 * Where a group's request for a named model goes. It is tried on that model's topic, which only the members that have
 * the model hear. If none answers it goes to the whole group, where a device with one model answers under any name.
 */
import { isModelName, levelOf } from '../../protocol/model-name.js';

/** For so long, a name that nobody had costs no further wait. */
const REMEMBER_MS = 600_000;
const MOST_REMEMBERED = 64;

/** By model topic: when it last went unanswered, or null if it has ever been served. */
export type Unanswered = Map<string, number | null>;

export class ModelRoute {
  private readonly modelTopic?: string;
  /** Where the request last went, if nobody has answered there since. */
  private pending?: string;
  private wasMissed = false;
  private wasRefused = false;

  constructor(
    private readonly groupTopic: string,
    private readonly model: string | undefined,
    private readonly unanswered: Unanswered,
  ) {
    if (model !== undefined && isModelName(model)) this.modelTopic = `${groupTopic}/${levelOf(model)}`;
  }

  next(): string {
    const { groupTopic, modelTopic, unanswered } = this;
    if (!modelTopic) return groupTopic;
    if (this.pending === modelTopic) {
      this.wasMissed = true;
      if (unanswered.size >= MOST_REMEMBERED) unanswered.clear();
      if (unanswered.get(modelTopic) !== null) unanswered.set(modelTopic, performance.now());
    }
    const isUnanswered = performance.now() - (unanswered.get(modelTopic) ?? -Infinity) < REMEMBER_MS;
    this.pending = (isUnanswered || this.pending === modelTopic) && !this.wasRefused ? groupTopic : modelTopic;
    this.wasRefused = false;
    return this.pending;
  }

  /** Whether the request is waiting on the model's own topic. */
  get isOnModelTopic(): boolean {
    return this.pending !== undefined && this.pending === this.modelTopic;
  }

  /** A device has answered, or the link was cut, so the silence says nothing. */
  reset(): void {
    this.pending = undefined;
  }

  /** With the name of the model that has answered. */
  noteAnswer(model: string): void {
    if (this.modelTopic && model === this.model) this.unanswered.set(this.modelTopic, null);
  }

  /** A member lacks the model. True if nobody has it. */
  noteRefusal(): boolean {
    this.wasRefused = !this.isOnModelTopic;
    return this.wasMissed || !this.modelTopic;
  }
}

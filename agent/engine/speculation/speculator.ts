/** Decides, before each step, whether to draft, from which source and how far, and learns from how it went. */
import type { Runner } from '../../runtime/runner.js';
import type { KvCache, Slot } from '../kv-cache.js';
import { rowCount, type Scheduled } from '../scheduled.js';
import type { Sequence } from '../sequence.js';
import type { EngineEvent, SpeculationMode } from '../types.js';
import { Acceptance } from './acceptance.js';
import { bestDraft, type Choice, type Prospect } from './draft-length.js';
import type { MtpDrafter } from './mtp-drafter.js';
import type { MtpSource } from './mtp-source.js';
import { type Lookup, lookUp } from './ngram.js';
import { MOST_ROWS, StepCosts } from './step-costs.js';

export interface SpeculatorOptions {
  readonly cache: KvCache;
  /** Most rows of logits in a step. */
  readonly maxOutputs: number;
  readonly runner: Pick<Runner, 'takesSpeculative'>;
  readonly mtp?: MtpSource;
  /** Every draft of `ngram` and `mtp` is this long, if there is room. By default the length is chosen. */
  readonly draftTokens?: number;
  readonly onEvent?: (event: EngineEvent) => void;
}

/** What `auto` must expect to gain, as its estimates are noisy. */
const WORTHWHILE = 1.05;
const NO_DRAFT: Choice = { length: 0, gain: 0 };

export class Speculator {
  mode: SpeculationMode = 'off';
  private readonly costs = new StepCosts();
  private readonly ngrams = Acceptance.ofNgrams();
  /** What was proposed for the step under way. A lookup is judged even if it was not checked, which is free. */
  private readonly proposals = new WeakMap<Scheduled, { lookup: Lookup; byMtp: boolean }>();

  constructor(private readonly options: SpeculatorOptions) {}

  /** Takes effect with the next step. One policy serves many models, so a mode that this one lacks is no error. */
  configure(mode: SpeculationMode = 'auto', blockHasRoom = true): void {
    const { mtp } = this.options;
    const changed = mode !== this.mode || (mtp && mtp.hasRoom !== blockHasRoom);
    this.mode = mode;
    mtp?.setRoom(blockHasRoom);
    if (!changed || mode === 'off' || mode === 'auto' || this.sources.length > 0) return;
    const lacksBlock = mode === 'mtp' && !mtp?.isUsable;
    const reason = lacksBlock
      ? 'the model has no usable MTP block, or no memory is left for it; use ngram or auto'
      : 'no memory is left to check a draft; raise cache_mb or use a smaller context';
    this.options.onEvent?.({ type: 'model_warning', message: `running without ${mode} speculation: ${reason}` });
  }

  /** The sources that the mode has to draw on. */
  get sources(): ('ngram' | 'mtp')[] {
    const { cache, maxOutputs, mtp } = this.options;
    if (maxOutputs < 2 || (cache.size < 2 && this.needsCheckpoint)) return [];
    const all = mtp?.isUsable ? (['ngram', 'mtp'] as const) : (['ngram'] as const);
    return all.filter((source) => this.mode === 'auto' || this.mode === source);
  }

  /** A sequence's rows up to `end`, with no draft. */
  plain(sequence: Sequence, slot: Slot, end = sequence.tokens.length): Scheduled {
    const drafter = this.drafterOf(sequence, slot);
    const isFollowed = drafter && end > sequence.tokens.length - drafter.window;
    const onHidden = isFollowed ? drafter.observe.bind(drafter) : undefined;
    return { sequence, slot, start: slot.computed, end, draft: [], onHidden };
  }

  /** For one of `answers` in a step. The caller releases the checkpoint's slot. */
  async withDraft(sequence: Sequence, slot: Slot, answers: number): Promise<Scheduled> {
    const { cache, mtp } = this.options;
    const [plain, drafter] = [this.plain(sequence, slot), this.drafterOf(sequence, slot)];
    const { tokens } = sequence;
    const unread = rowCount(plain);
    const lookup = lookUp(tokens, this.sources.includes('ngram') ? MOST_ROWS - 1 : 0);
    const room = this.roomToDraft(sequence, unread, answers);
    const fromContext = this.choose(unread, this.ngrams.chances(lookup.matched, Math.min(room, lookup.tokens.length)));
    const fromBlock = room > 0 && mtp && drafter?.canDraft(tokens) ? this.chooseForMtp(mtp, unread, room) : NO_DRAFT;
    const byMtp = fromBlock.gain > fromContext.gain;
    const { length, gain } = byMtp ? fromBlock : fromContext;

    const wanted = length > 0 && (this.mode !== 'auto' || gain >= WORTHWHILE);
    const { needsCheckpoint } = this;
    const checkpoint = wanted && needsCheckpoint ? cache.borrow() : undefined;
    let draft: readonly number[] = [];
    if (wanted && (checkpoint || !needsCheckpoint)) {
      draft =
        byMtp && mtp && drafter ? await mtp.draft(drafter, tokens, length, this.costs) : lookup.tokens.slice(0, length);
    }
    const scheduled = { ...plain, draft, checkpoint };
    this.proposals.set(scheduled, { lookup, byMtp });
    return scheduled;
  }

  learn(scheduled: readonly Scheduled[], drawn: readonly number[][], ms: number): void {
    this.options.mtp?.countStep();
    for (const [index, each] of scheduled.entries()) {
      const proposal = this.proposals.get(each);
      if (!proposal) continue;
      this.ngrams.learn(proposal.lookup.matched, proposal.lookup.tokens, drawn[index]);
      if (proposal.byMtp) this.options.mtp?.acceptance.learn(0, each.draft, drawn[index]);
      if (scheduled.length === 1) this.costs.record(rowCount(each), ms);
    }
  }

  /** Whether a draft needs a checkpoint of the recurrent state, and a rejection has the whole step read again. */
  private get needsCheckpoint(): boolean {
    return !this.options.runner.takesSpeculative;
  }

  private get fixedLength(): number | undefined {
    return this.mode === 'auto' ? undefined : this.options.draftTokens;
  }

  private drafterOf(sequence: Sequence, slot: Slot): MtpDrafter | undefined {
    const { mtp } = this.options;
    return this.sources.includes('mtp') ? mtp?.drafterOf(sequence, slot.id, this.mode === 'auto') : undefined;
  }

  private roomToDraft({ room }: Sequence, unread: number, answers: number): number {
    // Requests that share a step already use the rows that a draft would.
    if (answers > 1 && this.mode === 'auto') return 0;
    if (answers === 1 && this.fixedLength === undefined && this.costs.needsPlainStep) return 0;
    const outputs = Math.floor(this.options.maxOutputs / answers);
    return Math.max(0, Math.min(this.fixedLength ?? MOST_ROWS, MOST_ROWS - unread, outputs - 1, room - 1));
  }

  private choose(unread: number, chances: number[], draftCost?: Prospect['draftCost']): Choice {
    if (this.fixedLength !== undefined) return { length: chances.length, gain: chances.length };
    return bestDraft({ chances, draftCost, unread, rereads: this.needsCheckpoint }, this.costs);
  }

  private chooseForMtp(mtp: MtpSource, unread: number, room: number): Choice {
    const [chances, draftCost] = [mtp.acceptance.chances(0, MOST_ROWS - 1), mtp.cost];
    const atBest = bestDraft({ chances, draftCost, unread: 1, rereads: this.needsCheckpoint }, this.costs);
    if (this.mode !== 'auto' || atBest.gain >= WORTHWHILE)
      return this.choose(unread, chances.slice(0, room), draftCost);
    mtp.rest();
    return NO_DRAFT;
  }
}

/** Decides, before each pass, whether to draft, from which source and how far, and learns from how it went. */
import type { Share } from '../batching/pass.js';
import type { Sequence } from '../batching/sequences.js';
import type { SlotPool } from '../batching/slot-pool.js';
import type { Pipeline } from '../pipeline.js';
import type { EngineEvent, SpeculationMode } from '../types.js';
import { Acceptance } from './acceptance.js';
import { bestDraft, type Choice, type Prospect } from './draft-length.js';
import type { MtpDrafter } from './mtp-drafter.js';
import type { MtpSource } from './mtp-source.js';
import { type Lookup, lookUp } from './ngram.js';
import { MOST_ROWS, PassCosts } from './pass-costs.js';

export interface SpeculatorOptions {
  readonly pool: SlotPool;
  /** Most rows of logits in a pass. */
  readonly maxOutputs: number;
  readonly pipeline: Pick<Pipeline, 'takesSpeculative'>;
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
  private readonly costs = new PassCosts();
  private readonly ngrams = Acceptance.ofNgrams();
  /** What was proposed for the pass under way. A lookup is judged even if it was not checked, which is free. */
  private readonly proposals = new WeakMap<Share, { lookup: Lookup; byMtp: boolean }>();

  constructor(private readonly options: SpeculatorOptions) {}

  /** Takes effect with the next pass. One policy serves many models, so a mode that this one lacks is no error. */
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
    const { pool, maxOutputs, mtp } = this.options;
    if (maxOutputs < 2 || (pool.options.slots < 2 && this.needsSpare)) return [];
    const all = mtp?.isUsable ? (['ngram', 'mtp'] as const) : (['ngram'] as const);
    return all.filter((source) => this.mode === 'auto' || this.mode === source);
  }

  /** A request's rows up to `end`, with no draft. */
  share(sequence: Sequence, end = sequence.generation.sequence.length): Share {
    const drafter = this.drafterOf(sequence);
    if (!drafter || end <= sequence.generation.sequence.length - drafter.window) return { sequence, end, draft: [] };
    return { sequence, end, draft: [], onHidden: (start, rows) => drafter.observe(start, rows) };
  }

  /** For one of `streams` answers in a pass. The caller releases the share's spare slot. */
  async shareWithDraft(sequence: Sequence, streams: number): Promise<Share> {
    const { pool, mtp } = this.options;
    const tokens = sequence.generation.sequence;
    const lookup = lookUp(tokens, this.sources.includes('ngram') ? MOST_ROWS - 1 : 0);
    const room = this.roomToDraft(sequence, streams);
    const fromContext = this.choose(
      sequence,
      this.ngrams.chances(lookup.matched, Math.min(room, lookup.tokens.length)),
    );
    const fromBlock = room > 0 ? this.chooseForMtp(sequence, room) : NO_DRAFT;
    const byMtp = fromBlock.gain > fromContext.gain;
    const { length, gain } = byMtp ? fromBlock : fromContext;

    const wanted = length > 0 && (this.mode !== 'auto' || gain >= WORTHWHILE);
    const { needsSpare } = this;
    const spare = wanted && needsSpare ? pool.borrow() : undefined;
    const drafter = this.drafterOf(sequence);
    let draft: readonly number[] = [];
    if (wanted && (spare || !needsSpare)) {
      draft =
        byMtp && mtp && drafter ? await mtp.draft(drafter, tokens, length, this.costs) : lookup.tokens.slice(0, length);
    }
    const share = { ...this.share(sequence), draft, spare };
    this.proposals.set(share, { lookup, byMtp });
    return share;
  }

  learn(shares: readonly Share[], rows: readonly number[], committed: readonly number[][], ms: number): void {
    this.options.mtp?.countPass();
    for (const [index, share] of shares.entries()) {
      const proposal = this.proposals.get(share);
      if (!proposal) continue;
      this.ngrams.learn(proposal.lookup.matched, proposal.lookup.tokens, committed[index]);
      if (proposal.byMtp) this.options.mtp?.acceptance.learn(0, share.draft, committed[index]);
      if (shares.length === 1) this.costs.record(rows[index], ms);
    }
  }

  /** Whether a draft needs a checkpoint of the recurrent state, and a rejection has the whole pass read again. */
  private get needsSpare(): boolean {
    return this.options.pool.options.recurrent && !this.options.pipeline.takesSpeculative;
  }

  private get fixedLength(): number | undefined {
    return this.mode === 'auto' ? undefined : this.options.draftTokens;
  }

  private drafterOf(sequence: Sequence): MtpDrafter | undefined {
    return this.sources.includes('mtp') ? this.options.mtp?.drafterOf(sequence, this.mode === 'auto') : undefined;
  }

  private roomToDraft({ generation, slot }: Sequence, streams: number): number {
    // Requests that share a pass already use the rows that a draft would.
    if (streams > 1 && this.mode === 'auto') return 0;
    if (streams === 1 && this.fixedLength === undefined && this.costs.needsPlainStep) return 0;
    const unread = generation.sequence.length - slot.length;
    const outputs = Math.floor(this.options.maxOutputs / streams);
    return Math.max(0, Math.min(this.fixedLength ?? MOST_ROWS, MOST_ROWS - unread, outputs - 1, generation.room - 1));
  }

  private choose({ generation, slot }: Sequence, chances: number[], draftCost?: Prospect['draftCost']): Choice {
    if (this.fixedLength !== undefined) return { length: chances.length, gain: chances.length };
    const unread = generation.sequence.length - slot.length;
    return bestDraft({ chances, draftCost, unread, rereads: this.needsSpare }, this.costs);
  }

  private chooseForMtp(sequence: Sequence, room: number): Choice {
    const { mtp } = this.options;
    if (!mtp || !this.drafterOf(sequence)?.canDraft(sequence.generation.sequence)) return NO_DRAFT;
    const [chances, draftCost] = [mtp.acceptance.chances(0, MOST_ROWS - 1), mtp.cost];
    const atBest = bestDraft({ chances, draftCost, unread: 1, rereads: this.needsSpare }, this.costs);
    if (this.mode !== 'auto' || atBest.gain >= WORTHWHILE)
      return this.choose(sequence, chances.slice(0, room), draftCost);
    mtp.rest();
    return NO_DRAFT;
  }
}

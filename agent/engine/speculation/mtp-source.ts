/** The MTP block as a source of drafts for all requests: what it costs, how often it is right, and when it rests. */
import { HexlingError, messageOf } from '../../errors.js';
import type { Sequence } from '../sequence.js';
import type { EngineEvent } from '../types.js';
import { Acceptance } from './acceptance.js';
import { CostCurve } from './cost-curve.js';
import { MtpDrafter } from './mtp-drafter.js';
import type { MtpRunner } from './mtp-runner.js';
import type { StepCosts } from './step-costs.js';

/** In steps. Each rest that follows a short try is twice as long as the last. */
const SHORTEST_REST = 256;
const LONGEST_REST = 16_384;
/** Drafts after which a try counts as a success. */
const LONG_TRY = 64;

export class MtpSource {
  acceptance = Acceptance.ofMtp();
  /** Of a draft by its length, in plain steps. */
  readonly cost: CostCurve;
  /** The block computed nonsense or could not be loaded. */
  private broken = false;
  hasRoom = true;
  private drafters = new WeakMap<Sequence, MtpDrafter>();
  private restLeft = 0;
  private nextRest = SHORTEST_REST;
  private draftsSinceRest = 0;

  constructor(
    private readonly block: MtpRunner,
    private readonly window: number,
    private readonly onEvent?: (event: EngineEvent) => void,
  ) {
    this.cost = new CostCurve(0, block.shareOfBytes);
  }

  get isUsable(): boolean {
    return this.hasRoom && !this.broken;
  }

  /** For a memory limit that comes or goes. */
  setRoom(hasRoom: boolean): void {
    this.hasRoom = hasRoom;
    if (!hasRoom) this.withdraw();
  }

  /** Undefined if this request is not followed. When `optional`, that starts only with a prompt, and not during a rest. */
  drafterOf(sequence: Sequence, slot: number, optional: boolean): MtpDrafter | undefined {
    const starts = !optional || (this.restLeft === 0 && sequence.answered === 0);
    if (starts && this.isUsable && !this.drafters.has(sequence)) {
      this.drafters.set(sequence, new MtpDrafter(this.block, slot, this.window));
    }
    return this.drafters.get(sequence);
  }

  /** Stops following requests, so that it costs nothing, and forgets what it knew for a fresh try later. */
  rest(): void {
    if (this.draftsSinceRest >= LONG_TRY) this.nextRest = SHORTEST_REST;
    this.restLeft = this.nextRest;
    this.nextRest = Math.min(LONGEST_REST, 2 * this.nextRest);
    this.draftsSinceRest = 0;
    this.drafters = new WeakMap();
    this.acceptance = Acceptance.ofMtp();
  }

  countStep(): void {
    if (this.restLeft === 0) this.cost.countStep();
    this.restLeft = Math.max(0, this.restLeft - 1);
  }

  /** A draft is optional, so its failure is reported and costs no request. */
  async draft(drafter: MtpDrafter, sequence: readonly number[], count: number, costs: StepCosts): Promise<number[]> {
    const startedAt = performance.now();
    try {
      const tokens = await drafter.draft(sequence, count);
      const steps = costs.inSteps(performance.now() - startedAt);
      if (steps !== undefined && tokens.length === count) this.cost.add(count, steps);
      this.draftsSinceRest++;
      return tokens;
    } catch (error) {
      if (error instanceof HexlingError && error.code === 'unavailable') return [];
      this.broken = true;
      this.withdraw();
      this.onEvent?.({ type: 'model_warning', message: `running without the MTP block: ${messageOf(error)}` });
      return [];
    }
  }

  private withdraw(): void {
    this.drafters = new WeakMap();
    // It fails only once the model is unloaded, which frees the block too.
    this.block.unload().catch(() => {});
  }
}

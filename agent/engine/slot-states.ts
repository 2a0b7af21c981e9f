/**
 * Keeps each slot's state true to its tokens: through steps, copies and rollbacks, and when a back end loses it. Every
 * call is made in a turn of the arrangement, and is made again after a fault.
 */
import type { RunOutput } from '../backend/backend.js';
import type { Phase } from '../placement/profile.js';
import type { LayerMover } from './layer-mover.js';
import type { Step } from './region-runner.js';
import type { SlotHistory } from './slot-history.js';
import type { Arrangement, Runners } from './steering/arrangement.js';

export class SlotStates {
  constructor(
    private readonly history: SlotHistory,
    private readonly mover: LayerMover,
    private readonly arrangement: Pick<Arrangement, 'actual'>,
    /** Rows in one step of a replay. */
    private readonly chunk: number,
  ) {}

  /** `slots` are those of the step, which the history has been rewound for. */
  async advance(runners: Runners, phase: Phase, step: Step, slots: readonly number[]): Promise<RunOutput> {
    const runner = runners[phase];
    await this.bringTo(runners, phase, slots);
    try {
      const result = await runner.run(step);
      this.history.record(step);
      // The layers have moved since the step was planned, to where its rows cannot be taken back.
      if (step.speculative && !runner.canTakeBack(step)) {
        this.history.markStale(step.speculative.map((row) => step.slots[row]));
      }
      return result;
    } catch (error) {
      // The regions before the one that failed have already advanced their recurrent state.
      this.history.markStale(slots);
      throw error;
    }
  }

  /** Copies the recurrent state and `cached` positions. The copy stands for `length` tokens, by default all. */
  async copy(runners: Runners, from: number, to: number, cached: number, length?: number): Promise<void> {
    if (this.history.isStale(from)) await this.bringTo(runners, 'prefill', [from]);
    this.history.markStale([to]);
    await this.mover.copy(from, to, cached);
    this.history.copy(from, to, length ?? this.history.lengthOf(from));
  }

  /** The work of one rollback, which knows when it is repeated. */
  rollBack(slot: number, spare: number): () => Promise<void> {
    let begun = false;
    return async () => {
      // A second round means that a fault cut the first one short.
      if (begun) return this.history.markStale([slot]);
      await this.mover.handOver([slot, spare], this.arrangement.actual.decode);
      begun = true;
      if (this.history.rollBack(slot, spare)) await this.mover.copy(spare, slot, 0);
    };
  }

  /** Makes the slots' state current where the phase runs: handed over, or computed again if it was lost. */
  private async bringTo(runners: Runners, phase: Phase, slots: readonly number[]): Promise<void> {
    await this.mover.handOver(slots, this.arrangement.actual[phase]);
    for (const slot of slots) await this.history.refresh(slot, this.chunk, (rows) => runners[phase].run(rows));
  }
}

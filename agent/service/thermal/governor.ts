/** Carries the governor's state from sample to sample, and its decisions to the device's levers. */
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../errors.js';
import { dutyOf, type Heat, observe, type Temperatures, type ThermalEvent } from '../../placement/governor.js';
import {
  capsOf,
  decline,
  evacuation,
  type Holds,
  idleUnits,
  layersByUnit,
  type Move,
  needsPrice,
  objectionTo,
  taken,
  type Verdict,
  wantedMove,
} from '../../placement/governor-moves.js';
import type { Rules } from '../../placement/governor-rules.js';
import type { Proposal, ThermalLevers } from '../../runtime/settings.js';

export interface Surroundings {
  /** `isFixed`: the operator wrote the placement of either phase. */
  rules(): Rules & { readonly isFixed: boolean };
  /** Seconds on a monotonic clock. */
  now(): number;
  emit(event: ThermalEvent): void;
}

const PRICE_PATIENCE_MS = 2000;

/** The first price may need a profile of other back ends. A hot unit does not wait for that, and moves without one. */
async function priceOf({ direction }: Move, proposal: Promise<Proposal>): Promise<Proposal | undefined> {
  if (direction === 'back') return proposal;
  return Promise.race([proposal.catch(() => undefined), sleep(PRICE_PATIENCE_MS, undefined, { ref: false })]);
}

export class Governor {
  private heat: Heat = {};
  private holds: Holds = {};
  private moving?: Promise<void>;

  constructor(
    private readonly levers: ThermalLevers,
    private readonly surroundings: Surroundings,
  ) {}

  get duty(): number {
    return dutyOf(this.heat);
  }

  get caps(): Record<string, number> {
    return capsOf(this.holds, this.levers.units);
  }

  /** The speed changes at once. A move may take long, and later samples need not wait for the result. */
  async sample(celsius: Temperatures): Promise<void> {
    const { surroundings, levers, duty } = this;
    const [rules, now] = [surroundings.rules(), surroundings.now()];
    const layers = layersByUnit(levers.layers(), this.levers.units);
    const { heat, events } = observe(this.heat, celsius, rules, now, idleUnits(layers));
    this.heat = heat;
    if (this.duty !== duty) levers.setDuty(this.duty);
    for (const event of events) surroundings.emit(event);
    if (this.moving || Object.keys(levers.layers()).length === 0) return;
    // Moving layers is work too, so it waits out a pause, unless nothing else can end that.
    const move = (this.duty === 0 ? evacuation : wantedMove)(this.holds, heat, layers, rules, now);
    if (!move) return;
    this.moving = this.attempt(move).then((verdict) => {
      this.holds = verdict.holds;
      this.moving = undefined;
      for (const event of verdict.events) surroundings.emit(event);
    });
    await this.moving;
  }

  private async attempt(move: Move): Promise<Verdict> {
    const { holds, surroundings, levers } = this;
    const { units } = levers;
    const caps = capsOf(holds, units, move);
    try {
      const rules = surroundings.rules();
      const price = needsPrice(move, rules.isFixed) ? await priceOf(move, levers.propose(caps)) : undefined;
      const objection = price && objectionTo(move, { ...price, layers: layersByUnit(price.layers, units) }, rules);
      if (objection) return decline(holds, move, objection, surroundings.now());
      const { layers } = await levers.cap(caps);
      return taken(holds, move, layersByUnit(layers, units), surroundings.now());
    } catch (error) {
      return decline(holds, move, `the move failed (${messageOf(error)})`, surroundings.now());
    }
  }
}

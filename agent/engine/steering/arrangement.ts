/**
 * Keeps the layers where they are wanted, as far as that can be had: those of a back end that has failed, or is
 * still compiling, wait elsewhere. Every call to a back end that holds layers is made in a turn of this.
 */
import type { SessionOptions } from '../../backend/backend.js';
import { BackendFault } from '../../backend/fault.js';
import { CPU } from '../../backend/names.js';
import type { Layer } from '../../model/ops.js';
import { backendsOf, hasOwnPrefill, isSameLayout, type Layout } from '../../placement/layout.js';
import { type Assignment, formatPlacement, formatRegions, regionsOf } from '../../placement/placement.js';
import type { Phase } from '../../placement/profile.js';
import { Mutex } from '../../util/mutex.js';
import { type BackendPool, closedError, type RunningBackend } from '../backend-pool.js';
import type { LayerMover } from '../layer-mover.js';
import { RegionRunner } from '../region-runner.js';
import type { EngineEvent } from '../types.js';
import { Compiler } from './compiler.js';
import type { Meters } from './metered-run.js';

export type Runners = Readonly<Record<Phase, RegionRunner>>;

const NOWHERE: Layout = { prefill: [], decode: [] };

export class Arrangement {
  readonly compiler: Compiler;
  wanted = NOWHERE;
  actual = NOWHERE;
  closed = false;
  /** Undefined while layers have yet to be moved. */
  private runners?: Runners;
  /** Instances that have been replaced, and are closed once their layers have left. */
  private readonly outgoing: RunningBackend[] = [];
  private readonly turns = new Mutex();

  constructor(
    private readonly layers: readonly Layer[],
    private readonly pool: BackendPool,
    private readonly mover: LayerMover,
    private readonly meters: Meters,
    private readonly onEvent?: (event: EngineEvent) => void,
  ) {
    this.compiler = new Compiler(layers, pool, onEvent);
  }

  get placement(): string {
    return formatPlacement(this.actual.decode, this.layers);
  }

  /** Undefined when prompts run like the rest. */
  get prefillPlacement(): string | undefined {
    return hasOwnPrefill(this.actual) ? formatPlacement(this.actual.prefill, this.layers) : undefined;
  }

  inTurn<T>(work: () => Promise<T>): Promise<T> {
    return this.turns.take(() => (this.closed ? Promise.reject(closedError()) : work()));
  }

  idle(): Promise<void> {
    return this.turns.idle();
  }

  /** Moves the layers between two steps. The first time a fault is an error; later it falls back. */
  put(layout: Layout, renewal?: { session: SessionOptions; backends: readonly RunningBackend[] }): Promise<void> {
    return this.inTurn(async () => {
      const before = this.wanted;
      if (renewal) this.pool.session = renewal.session;
      for (const fresh of renewal?.backends ?? []) {
        const old = this.pool.running.get(fresh.backend.name);
        if (old) this.outgoing.push(old);
        this.pool.running.set(fresh.backend.name, Object.assign(fresh, { busyMs: old?.busyMs ?? 0 }));
      }
      this.wanted = layout;
      this.runners = undefined;
      try {
        await (before === NOWHERE ? this.arrange() : this.withRecovery(async () => {}));
      } catch (error) {
        this.wanted = before;
        throw error;
      }
    });
  }

  /** When a limit comes or goes, a back end that must compile anew gives its layers up, in mid-answer too. */
  compileFor(bytesPerSecond: number): void {
    if (Boolean(bytesPerSecond) !== Boolean(this.compiler.bytesPerSecond)) this.runners = undefined;
    this.compiler.bytesPerSecond = bytesPerSecond;
  }

  /** Between requests, a back end that is out of quarantine or has finished compiling gets its layers. */
  readmit(): void {
    if (!isSameLayout(this.attainable(), this.actual)) this.runners = undefined;
    else this.compiler.catchUp(this.wanted);
  }

  /** Each round retires a plugin, so this ends on the CPU at the latest. */
  async withRecovery<T>(work: (runners: Runners) => Promise<T>, faults: BackendFault[] = []): Promise<T> {
    for (;;) {
      try {
        return await work(this.runners ?? (await this.arrange()));
      } catch (error) {
        if (this.closed) throw closedError();
        if (!(error instanceof BackendFault) || error.backend === CPU) throw error;
        faults.push(error);
        this.runners = undefined;
        this.pool.retire(error, formatRegions(this.mover.forget(error.backend), this.layers));
      }
    }
  }

  private attainable(): Layout {
    const { wanted, pool, compiler } = this;
    const ready = backendsOf(wanted).filter((name) => pool.running.has(name) && compiler.isReady(name, wanted));
    const decode = wanted.decode.map((backend) => (ready.includes(backend) ? backend : CPU));
    const prefill = wanted.prefill.map((backend, id) => (ready.includes(backend) ? backend : decode[id]));
    return { prefill, decode };
  }

  private async arrange(): Promise<Runners> {
    if (backendsOf(this.wanted).includes(CPU)) await this.pool.get(CPU);
    const [before, prefillBefore, layout] = [this.placement, this.prefillPlacement, this.attainable()];
    await this.mover.arrange(layout);
    for (const { backend } of this.outgoing.splice(0)) await this.pool.release(backend);
    const decode = this.runnerFor(layout.decode);
    this.runners = { decode, prefill: hasOwnPrefill(layout) ? this.runnerFor(layout.prefill) : decode };
    this.actual = layout;
    this.compiler.catchUp(this.wanted);

    const { placement, prefillPlacement } = this;
    if (before !== '' && (before !== placement || prefillBefore !== prefillPlacement)) {
      const message = `Running as ${placement}${prefillPlacement ? `, and prompts as ${prefillPlacement}` : ''}.`;
      const prompts = prefillPlacement && { prefill_placement: prefillPlacement };
      this.onEvent?.({ type: 'placement_changed', message, placement, ...prompts, before });
    }
    return this.runners;
  }

  private runnerFor(assignment: Assignment): RegionRunner {
    const { running, session } = this.pool;
    const regions = regionsOf(assignment).map((each) => ({ ...each, on: running.get(each.backend) as RunningBackend }));
    return new RegionRunner(regions, this.layers, session, this.meters);
  }
}

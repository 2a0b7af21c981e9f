/**
 * Knows which back ends hold each layer, and moves layers, with their state, to where they should be. A layer that
 * prefills elsewhere is loaded twice, but each sequence's state is current in one place only and follows its steps.
 */
import { CPU } from '../backend/names.js';
import { isStateful } from '../model/layer.js';
import type { Layer } from '../model/ops.js';
import { residentBytes } from '../placement/assign.js';
import { holdersOf, type Layout } from '../placement/layout.js';
import { type Assignment, type Region, regionsOf } from '../placement/placement.js';
import type { BackendPool, RunningBackend } from './backend-pool.js';
import type { SlotHistory } from './slot-history.js';

interface Holding {
  readonly layer: Layer;
  readonly stateful: boolean;
  readonly copies: Set<RunningBackend>;
  /** By slot: where its state is current. */
  readonly owners: Map<number, RunningBackend>;
}

const isPlugin = ({ backend }: RunningBackend): boolean => backend.name !== CPU;

export class LayerMover {
  private readonly holdings: Holding[];

  constructor(
    layers: readonly Layer[],
    private readonly pool: BackendPool,
    private readonly history: SlotHistory,
  ) {
    this.holdings = layers.map((layer) => ({
      layer,
      stateful: isStateful(layer),
      copies: new Set(),
      owners: new Map(),
    }));
  }

  /** One layer at a time, as a move holds its weights twice. If it fails half-way, another call carries on. */
  async arrange(layout: Layout): Promise<void> {
    const pending = new Set(this.holdings);
    while (pending.size > 0) {
      // Layers must leave a full session before others arrive there. If all wait for each other, one waits on the CPU.
      const next = [...pending].find((holding) => this.findsRoom(holding, layout));
      const stuck = next ? undefined : [...pending].find(({ copies }) => [...copies].some(isPlugin));
      const holding = next ?? stuck ?? [...pending][0];
      const names = stuck ? [CPU] : holdersOf(layout, holding.layer.id);
      await this.move(holding, await Promise.all(names.map((name) => this.pool.get(name))));
      if (!stuck) pending.delete(holding);
    }
  }

  /** Brings the slots' state to where `assignment` runs. */
  async handOver(slots: readonly number[], assignment: Assignment): Promise<void> {
    for (const holding of this.holdings.filter(({ stateful }) => stateful)) {
      const to = this.pool.running.get(assignment[holding.layer.id]) as RunningBackend;
      for (const slot of slots) if (holding.owners.get(slot) !== to) await this.carry(holding, slot, to);
    }
  }

  /** Copies a slot on every back end where some of its state is current. */
  async copy(from: number, to: number, length: number): Promise<void> {
    const backends = new Set(this.holdings.flatMap(({ owners }) => owners.get(from) ?? []));
    for (const { backend } of backends) await backend.copy(from, to, length);
    for (const { owners } of this.holdings) {
      const owner = owners.get(from);
      if (owner) owners.set(to, owner);
    }
  }

  /** For a back end that is gone. Returns the regions that went with it. */
  forget(name: string): Region[] {
    const isGone = ({ backend }: RunningBackend): boolean => backend.name === name;
    const lost = this.holdings.map(({ copies, owners }) => {
      const gone = [...copies].filter(isGone);
      for (const copy of gone) copies.delete(copy);
      for (const [slot] of [...owners].filter(([, owner]) => isGone(owner))) {
        owners.delete(slot);
        this.history.markStale([slot]);
      }
      return gone.length > 0 ? name : '';
    });
    return regionsOf(lost).filter(({ backend }) => backend === name);
  }

  private findsRoom({ layer, copies }: Holding, layout: Layout): boolean {
    return holdersOf(layout, layer.id).every((name) => {
      const on = this.pool.running.get(name);
      if (!on || name === CPU || copies.has(on)) return true;
      const held = this.holdings.filter((each) => each.copies.has(on)).map((each) => each.layer);
      const bytes = [...held, layer].reduce((sum, each) => sum + residentBytes(each, this.pool.session), 0);
      return bytes <= on.capabilities.memoryBytes;
    });
  }

  private async move(holding: Holding, targets: readonly RunningBackend[]): Promise<void> {
    const { layer, copies, owners } = holding;
    for (const to of targets.filter((each) => !copies.has(each))) {
      await to.backend.load(layer);
      copies.add(to);
    }
    for (const from of [...copies].filter((each) => !targets.includes(each))) {
      for (const [slot, owner] of owners) if (owner === from) await this.carry(holding, slot, targets[0]);
      copies.delete(from);
      await from.backend.drop(layer.id);
    }
  }

  /** The state stays current where it was until the copy has arrived, whichever end fails. */
  private async carry({ layer, owners }: Holding, slot: number, to: RunningBackend): Promise<void> {
    const from = owners.get(slot);
    if (from && this.history.isLive(slot)) {
      await to.backend.restore(layer.id, slot, await from.backend.save(layer.id, slot, this.history.settle(slot)));
    }
    owners.set(slot, to);
  }
}

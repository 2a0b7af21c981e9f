/**
 * Moves a graph's layers between back ends, with their state. A layer that prefills elsewhere is loaded twice, but
 * each slot's state is current in one place only, and follows the slot's batches.
 */
import { CPU } from '../backend/names.js';
import { isStateful } from '../model/layer.js';
import type { Layer } from '../model/ops.js';
import type { Backends, Instance } from './backends.js';

/** What a runner asks of whoever owns the slots. */
export interface SlotLengths {
  /** The positions that the slot's state covers. */
  computed(slot: number): number;
  /** The slot's state is gone, and must be computed again from position 0. */
  lose(slot: number): void;
  /** Layers are about to move. What has been computed so far will differ from what a fresh run gives. */
  outdate?(): void;
}

export class LayerMover {
  /** For each stateful layer, by slot: where its state is current. */
  private readonly states: Map<Layer, Map<number, Instance>>;

  constructor(
    layers: readonly Layer[],
    private readonly backends: Backends,
    private readonly slots: SlotLengths,
  ) {
    this.states = new Map(layers.filter(isStateful).map((layer) => [layer, new Map()]));
  }

  /** One layer at a time, as a move holds its weights twice. If it fails half-way, another call carries on. */
  async moveAll(targets: Map<Layer, readonly string[]>): Promise<void> {
    const { backends } = this;
    const findsRoom = ([layer, names]: [Layer, readonly string[]]): boolean =>
      names.every((name) => {
        const on = backends.running.get(name);
        return !on || on.layers.has(layer) || backends.hasRoom(on, [layer]);
      });
    const isOnPlugin = ([layer]: [Layer, unknown]) => backends.holdersOf(layer).some((on) => on.backend.name !== CPU);
    while (targets.size > 0) {
      // Layers must leave a full back end before others arrive there. If all wait for each other, one waits on the CPU.
      const next = [...targets].find(findsRoom);
      const stuck = next ? undefined : [...targets].find(isOnPlugin);
      const [layer, names] = next ?? stuck ?? [...targets][0];
      await this.move(layer, await Promise.all((stuck ? [CPU] : names).map((name) => backends.get(name))));
      if (!stuck) targets.delete(layer);
    }
  }

  /** Brings the slots' state to where each layer is about to run. */
  async handOver(slots: readonly number[], placeOf: (layer: Layer) => Instance): Promise<void> {
    for (const [layer, places] of this.states) {
      const to = placeOf(layer);
      for (const slot of slots) if (places.get(slot) !== to) await this.carry(layer, slot, to);
    }
  }

  /** Copies a slot on every back end where some of its state is current. */
  async copy(from: number, to: number, length: number): Promise<void> {
    const all = [...this.states.values()];
    for (const { backend } of new Set(all.flatMap((places) => places.get(from) ?? []))) {
      await backend.copy(from, to, length);
    }
    for (const places of all) {
      const place = places.get(from);
      if (place) places.set(to, place);
    }
  }

  /** Reports the slots that had state where `isGone`. */
  loseState(isGone: (on: Instance) => boolean): void {
    for (const places of this.states.values()) {
      for (const [slot] of [...places].filter(([, place]) => isGone(place))) {
        places.delete(slot);
        this.slots.lose(slot);
      }
    }
  }

  private async move(layer: Layer, targets: readonly Instance[]): Promise<void> {
    for (const to of targets.filter((each) => !each.layers.has(layer))) await this.backends.load(to, layer);
    for (const from of this.backends.holdersOf(layer).filter((each) => !targets.includes(each))) {
      for (const [slot, place] of this.states.get(layer) ?? []) {
        if (place === from) await this.carry(layer, slot, targets[0]);
      }
      from.layers.delete(layer);
      await from.backend.drop(layer.id);
    }
  }

  /** The state stays current where it was until the copy has arrived, whichever end fails. */
  private async carry(layer: Layer, slot: number, to: Instance): Promise<void> {
    const places = this.states.get(layer) as Map<number, Instance>;
    const [from, length] = [places.get(slot), this.slots.computed(slot)];
    if (from && length > 0) await to.backend.restore(layer.id, slot, await from.backend.save(layer.id, slot, length));
    places.set(slot, to);
  }
}

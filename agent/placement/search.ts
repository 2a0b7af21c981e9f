/**
 * The cheapest placement, exactly, by dynamic programming. Each session of an accelerator gets one run of
 * neighbouring layers at most, and the CPU what lies between. The head may join any of them or stand alone.
 */
import { CPU } from '../backend/names.js';
import { countedBytes, residentBytes } from './assign.js';
import { boundaryCost, type Cost, layerCost, type Situation } from './cost-model.js';
import type { PhasePlacement } from './notation.js';
import type { LayerCaps } from './placement.js';
import { type BackendProfile, crowdingAt } from './profile.js';
import { boundGroups } from './shared-caches.js';

export interface Goal {
  /** How much each phase counts: prompts, and generated tokens. */
  readonly weights: Cost;
  readonly caps?: LayerCaps;
  /** Uses exactly this many sessions of a kind. */
  readonly sessions?: Readonly<Record<string, number>>;
}

interface Unit {
  readonly kind: string;
  readonly on: BackendProfile;
  readonly costs: readonly Cost[];
  readonly cap: number;
  /** By layer: what it counts against a session's memory. */
  readonly counted: readonly number[];
}

/** A way to place every layer before some position. */
interface Path {
  readonly ms: number;
  /** By unit: sessions in use, and layers where they count against a cap that later sessions share. */
  readonly sessions: readonly number[];
  readonly layers: readonly number[];
  readonly head?: string;
  readonly last?: { readonly backend: string; readonly count: number; readonly before: Path };
}

class Search {
  private readonly units: Unit[];
  private readonly bytes: number[];
  private readonly head: number;
  /** Where a split may start. */
  private readonly starts: Set<number>;
  /** By position, the cheapest path for each use of sessions, caps and head. */
  private readonly paths: Map<number, Path>[];

  constructor(
    private readonly situation: Situation,
    private readonly goal: Goal,
  ) {
    const { layers, profile, session } = situation;
    this.head = layers.length - 1;
    this.starts = new Set(boundGroups(layers).map(([{ id }]) => id));
    this.bytes = layers.map((layer) => residentBytes(layer, session));
    this.paths = layers.map(() => new Map());
    this.units = Object.entries(profile).map(([kind, on]) => ({
      kind,
      on,
      costs: layers.map((layer) => layerCost(situation, on, layer)),
      counted: layers.map((layer) => countedBytes(layer, session, on)),
      cap: kind === CPU ? layers.length : Math.min(goal.caps?.[kind] ?? layers.length, layers.length),
    }));
  }

  run(): PhasePlacement | undefined {
    const none = this.units.map(() => 0);
    this.paths[0].set(0, { ms: 0, sessions: none, layers: none });
    for (const [first, paths] of this.paths.entries()) {
      // At the head's own position, new paths land in the map that is being walked.
      for (const path of [...paths.values()]) {
        for (const index of this.units.keys()) {
          if (first < this.head) this.extend(path, first, index, false);
          if (!path.head) this.extend(path, first, index, true);
        }
      }
    }
    const [best] = [...this.paths[this.head].values()].filter((path) => this.isWhole(path)).sort((a, b) => a.ms - b.ms);
    if (!best?.head) return undefined;
    const placement = [best.head];
    for (let { last } = best; last; { last } = last.before) placement.unshift(...Array(last.count).fill(last.backend));
    return placement;
  }

  private isWhole({ head, sessions }: Path): boolean {
    const asAsked = ({ kind }: Unit, at: number) => (this.goal.sessions?.[kind] ?? sessions[at]) === sessions[at];
    return head !== undefined && this.units.every(asAsked);
  }

  /** Tries every split from `first` on the unit's next session. */
  private extend(path: Path, first: number, index: number, withHead: boolean): void {
    const { kind, on, costs, counted, cap } = this.units[index];
    const session = path.sessions[index];
    if (session >= on.sessions) return;
    const backend = session === 0 ? kind : `${kind}.${session}`;
    const sessions = kind === CPU ? path.sessions : path.sessions.with(index, session + 1);
    const entryMs = this.weigh(boundaryCost(this.situation, on, first));
    const headEntryMs = withHead ? this.weigh(boundaryCost(this.situation, on, this.head)) : 0;
    const held = { prefill: 0, decode: 0, bytes: 0, counted: 0, layers: path.layers[index] };
    const take = (id: number): boolean => {
      held.prefill += costs[id].prefill;
      held.decode += costs[id].decode;
      held.bytes += this.bytes[id];
      held.counted += counted[id];
      return Number.isFinite(held.decode) && ++held.layers <= cap && (kind === CPU || held.counted <= on.memoryBytes);
    };
    if (withHead && !take(this.head)) return;
    for (let end = Math.min(first + 1, this.head); end <= this.head && (end === first || take(end - 1)); end++) {
      if (!this.starts.has(end)) continue;
      const computeMs = this.weigh({ prefill: held.prefill, decode: held.decode * crowdingAt(on, held.bytes) });
      const capIsShared = cap <= this.head && session + 1 < on.sessions;
      this.keep(end, {
        ms: path.ms + entryMs + computeMs + (end < this.head ? headEntryMs : 0),
        sessions,
        layers: path.layers.with(index, capIsShared ? held.layers : 0),
        head: withHead ? backend : path.head,
        last: { backend, count: end - first, before: path },
      });
    }
  }

  private keep(position: number, path: Path): void {
    let key = path.head ? 1 : 0;
    for (let index = 0; index < this.units.length; index++) {
      const { on, cap } = this.units[index];
      key = (key * (on.sessions + 1) + path.sessions[index]) * (cap + 1) + path.layers[index];
    }
    if (path.ms < (this.paths[position].get(key)?.ms ?? Number.POSITIVE_INFINITY)) this.paths[position].set(key, path);
  }

  private weigh({ prefill, decode }: Cost): number {
    return this.goal.weights.prefill * prefill + this.goal.weights.decode * decode;
  }
}

/** Undefined only if the goal's `sessions` cannot be met. */
export function cheapestPlacement(situation: Situation, goal: Goal): PhasePlacement | undefined {
  return new Search(situation, goal).run();
}

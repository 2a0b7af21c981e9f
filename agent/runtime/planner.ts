/** Decides where a model's layers should run, given its settings and the device's caps. It moves nothing. */
import { obstacleTo } from '../backend/backend.js';
import { BackendFault } from '../backend/fault.js';
import { CPU, splitName } from '../backend/names.js';
import { KNOWN_BACKENDS } from '../backend/registry.js';
import type { Model } from '../model/model.js';
import { countedBytes } from '../placement/assign.js';
import { bytesOn, moveCost, predict } from '../placement/cost-model.js';
import {
  backendsOf,
  countLayers,
  holdersOf,
  inOwnPhases,
  type LayerCaps,
  type Placement,
  withGroupsWhole,
  withinCaps,
} from '../placement/placement.js';
import { type Problem, planPlacement } from '../placement/planner.js';
import { kindOf, type Profile } from '../placement/profile.js';
import { withoutRivals } from '../placement/rivals.js';
import { type Backends, footprintOf } from './backends.js';
import { installedKinds } from './profiler/presence.js';
import { Profiler } from './profiler/profiler.js';
import { isAllowed, type ResolvedSettings } from './resolve-settings.js';
import type { Proposal } from './settings.js';

export function isPlanned({ fixed }: ResolvedSettings): boolean {
  return !fixed.decode || !fixed.prefill;
}

export class Planner {
  /** By threads and activations, as the times depend on both. */
  private readonly profilers = new Map<string, Profiler>();
  /** An absence is not remembered, as an NPU may boot after the agent. One that restarts stays in here. */
  private readonly present = new Set<string>();

  constructor(
    private readonly model: Model,
    private readonly backends: Backends,
    /** A back end that could not be measured is due another try. */
    private readonly onRetry: () => void,
  ) {}

  profilerFor({ session }: ResolvedSettings): Profiler {
    const key = `${session.threads} ${session.activations}`;
    const profiler =
      this.profilers.get(key) ?? new Profiler(this.model, session, this.backends, { onRetry: this.onRetry });
    this.profilers.set(key, profiler);
    return profiler;
  }

  /** The kinds of accelerator that may be given layers now: those whose device is there, and those that are named. */
  async candidates({ settings, fixed, session, usableSlots }: ResolvedSettings): Promise<string[]> {
    if (usableSlots < session.slots) return [];
    const { options, quarantine } = this.backends.device;
    for (const [kind, absence] of await installedKinds({ cacheFolder: options.cacheFolder, ...options.plugins })) {
      if (!absence) this.present.add(kind);
    }
    const named = [...(fixed.decode ?? []), ...(fixed.prefill ?? [])].map((backend) => splitName(backend).kind);
    const out = [CPU, ...quarantine.list().map(({ backend }) => splitName(backend).kind)];
    return [...new Set([...this.present, ...named])].filter((kind) => isAllowed(settings, kind) && !out.includes(kind));
  }

  /** Undefined while there is no profile of the CPU. */
  async problem(resolved: ResolvedSettings, caps: LayerCaps): Promise<Problem | undefined> {
    const profile = this.profilerFor(resolved).profile(await this.candidates(resolved));
    const { session, spareBytes } = resolved;
    return profile && { layers: this.model.layers, session, profile, mix: this.backends.usage.mix, caps, spareBytes };
  }

  /** With what has been measured so far. Without a profile, `auto` is the CPU. */
  async choose(resolved: ResolvedSettings, caps: LayerCaps): Promise<Placement> {
    return inOwnPhases(await this.chooseForBothPhases(resolved, caps), this.model.layers);
  }

  private async chooseForBothPhases(resolved: ResolvedSettings, caps: LayerCaps): Promise<Placement> {
    const { fixed } = resolved;
    const decode = fixed.decode ?? this.model.layers.map(() => CPU);
    const written = await this.held({ decode, prefill: fixed.prefill ?? decode }, resolved, caps);
    const problem = isPlanned(resolved) ? await this.problem(resolved, caps) : undefined;
    if (!problem || backendsOf(written).some((backend) => !problem.profile[splitName(backend).kind])) return written;
    return planPlacement(
      withoutRivals({
        ...problem,
        profile: this.trusted(problem.profile),
        fixed: { decode: fixed.decode && written.decode, prefill: fixed.prefill && written.prefill },
      }),
    );
  }

  /**
   * `choose` under the device's caps, with its back ends running. One that does not start is quarantined, and one that
   * disagrees with the CPU on a layer is planned without such layers.
   */
  async chooseAndStart(resolved: ResolvedSettings): Promise<Placement> {
    const { device, closed, verdicts } = this.backends;
    const placement = await this.choose(resolved, device.caps);
    try {
      const plugins = backendsOf(placement).filter((name) => name !== CPU && !device.quarantine.of(name));
      for (const name of plugins) {
        const own = this.model.layers.filter((_, id) => holdersOf(placement, id).includes(name));
        const wasBarred = own.some((layer) => verdicts.bars(splitName(name).kind, layer));
        const fault = await verdicts.faultOf(await this.backends.get(name), own);
        // Only a written placement names a barred layer, and another plan would name it again.
        if (fault && wasBarred) throw fault;
        if (fault) return this.chooseAndStart(resolved);
      }
      return placement;
    } catch (error) {
      if (!(error instanceof BackendFault) || closed.aborted) throw error;
      device.retire(error);
      return this.chooseAndStart(resolved);
    }
  }

  /** What a move would gain and cost. Times are 0 where nothing has been measured. */
  price(resolved: ResolvedSettings, from: Placement, to: Placement): Proposal {
    const profile = this.profilerFor(resolved).profile() ?? {};
    const situation = { layers: this.model.layers, session: resolved.session, profile, mix: this.backends.usage.mix };
    const isMeasured = [from, to].flatMap(backendsOf).every((backend) => profile[splitName(backend).kind]);
    const tokens = situation.mix.outputTokens || situation.mix.promptTokens;
    const msOf = (each: Placement) => (isMeasured ? predict(situation, each).requestMs / tokens : 0);
    return {
      layers: countLayers(to),
      msPerToken: msOf(to),
      currentMsPerToken: msOf(from),
      ...moveCost(situation, from, to),
    };
  }

  /** Without the times of layers that a back end gets wrong, so that no plan gives it those. */
  private trusted(profile: Profile): Profile {
    const entries = Object.entries(profile).map(([backend, on]) => {
      const barred = this.model.layers.filter((layer) => this.backends.verdicts.bars(backend, layer)).map(kindOf);
      const layers = Object.entries(on.layers).filter(([kind]) => !barred.includes(kind));
      return [backend, { ...on, layers: Object.fromEntries(layers) }];
    });
    return Object.fromEntries(entries);
  }

  /** A back end that is not allowed has a cap of 0. */
  private async held(placement: Placement, resolved: ResolvedSettings, caps: LayerCaps): Promise<Placement> {
    const counts = Object.entries(countLayers(placement)).filter(([kind]) => kind !== CPU);
    const barred = counts.filter(([kind]) => !isAllowed(resolved.settings, kind)).map(([kind]) => [kind, 0]);
    const all: LayerCaps = { ...caps, ...Object.fromEntries(barred) };
    if (counts.every(([kind, count]) => count <= (all[kind] ?? count))) return placement;

    const [{ layers }, { session }] = [this.model, resolved];
    const open = (await this.candidates(resolved)).filter((kind) => all[kind] !== 0);
    const refuge = open.find((kind) => KNOWN_BACKENDS.get(kind)?.takesDisplacedLayers) ?? CPU;
    const on = refuge === CPU ? undefined : await this.backends.get(refuge).catch(() => undefined);
    const capped = withinCaps(placement, all, (id, soFar) => {
      if (!on || obstacleTo(layers[id], on.capabilities) || this.backends.verdicts.bars(refuge, layers[id])) return CPU;
      const footprint = footprintOf(on);
      const bytes =
        bytesOn({ layers, session }, soFar, refuge, footprint) + countedBytes(layers[id], session, footprint);
      const isFull = (countLayers(soFar)[refuge] ?? 0) >= (all[refuge] ?? Number.POSITIVE_INFINITY);
      return isFull || bytes > on.capabilities.memoryBytes ? CPU : refuge;
    });
    return withGroupsWhole(capped, layers);
  }
}

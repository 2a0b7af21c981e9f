/** Decides where the layers should run, given the demands and the caps. It moves nothing. */
import { obstacleTo } from '../../backend/backend.js';
import { BackendFault } from '../../backend/fault.js';
import { CPU, splitName } from '../../backend/names.js';
import { residentBytes } from '../../placement/assign.js';
import type { Mix } from '../../placement/cost-model.js';
import { backendsOf, countLayers, holdersOf, type LayerCaps, type Layout, withinCaps } from '../../placement/layout.js';
import { type Problem, planLayout } from '../../placement/planner.js';
import { type Demands, type Ground, isAllowed } from './demands.js';
import { installedKinds } from './presence.js';
import { Survey, type SurveyOptions } from './survey.js';

/** Where the layers of a written placement go when they may not stay. */
const REFUGE = 'htp';

export function isPlanned({ fixed }: Demands): boolean {
  return !fixed.decode || !fixed.prefill;
}

export class Chooser {
  /** By threads and activations, as the times depend on both. */
  private readonly surveys = new Map<string, Survey>();
  private present?: string[];

  constructor(
    private readonly ground: Ground,
    private readonly surveying: Pick<SurveyOptions, 'quietly' | 'onFailure'>,
    private readonly mix: () => Mix,
  ) {}

  surveyFor({ session }: Demands): Survey {
    const { model, pool, options } = this.ground;
    const key = `${session.threads} ${session.activations}`;
    const survey =
      this.surveys.get(key) ??
      new Survey(model, session, pool, { cacheFolder: options.cacheFolder, ...this.surveying });
    this.surveys.set(key, survey);
    return survey;
  }

  forgetFailure(kind: string): void {
    for (const survey of this.surveys.values()) survey.forgetFailure(kind);
  }

  /** The kinds of accelerator that may be given layers now: those whose device is there, and those that are named. */
  async candidates({ settings, fixed, session, usableSlots }: Demands): Promise<string[]> {
    if (usableSlots < session.slots) return [];
    const { options, pool } = this.ground;
    this.present ??= [...(await installedKinds(options.plugins))].flatMap(([kind, absence]) => (absence ? [] : kind));
    const named = [...(fixed.decode ?? []), ...(fixed.prefill ?? [])].map((backend) => splitName(backend).kind);
    const out = [CPU, ...pool.quarantined().map(({ backend }) => splitName(backend).kind)];
    return [...new Set([...this.present, ...named])].filter((kind) => isAllowed(settings, kind) && !out.includes(kind));
  }

  /** Undefined while there is no profile of the CPU, or of a back end that the demands name. */
  async problem(demands: Demands, caps: LayerCaps): Promise<Problem | undefined> {
    const profile = this.surveyFor(demands).profile(await this.candidates(demands));
    const { session, spareBytes } = demands;
    return profile && { layers: this.ground.model.layers, session, profile, mix: this.mix(), caps, spareBytes };
  }

  /** With what has been measured so far. Without a profile, `auto` is the CPU. */
  async choose(demands: Demands, caps: LayerCaps): Promise<Layout> {
    const { fixed } = demands;
    const decode = fixed.decode ?? this.ground.model.layers.map(() => CPU);
    const written = await this.held({ decode, prefill: fixed.prefill ?? decode }, demands, caps);
    const problem = isPlanned(demands) ? await this.problem(demands, caps) : undefined;
    if (!problem || backendsOf(written).some((backend) => !problem.profile[splitName(backend).kind])) return written;
    return planLayout({
      ...problem,
      fixed: { decode: fixed.decode && written.decode, prefill: fixed.prefill && written.prefill },
    });
  }

  /** `choose`, with its back ends running. One that does not start is quarantined, and the choice made again. */
  async chooseAndStart(demands: Demands, caps: LayerCaps): Promise<Layout> {
    const layout = await this.choose(demands, caps);
    const { pool } = this.ground;
    for (const backend of backendsOf(layout).filter((each) => each !== CPU)) {
      const isOut = pool.quarantined().some((each) => each.backend === backend);
      if (!isOut && !(await this.starts(backend))) return this.chooseAndStart(demands, caps);
    }
    return layout;
  }

  private async starts(backend: string): Promise<boolean> {
    const { pool } = this.ground;
    try {
      await pool.get(backend);
      return true;
    } catch (error) {
      if (!(error instanceof BackendFault) || pool.closed) throw error;
      pool.retire(error);
      return false;
    }
  }

  /** A back end that is not allowed has a cap of 0. */
  private async held(layout: Layout, demands: Demands, caps: LayerCaps): Promise<Layout> {
    const counts = Object.entries(countLayers(layout)).filter(([kind]) => kind !== CPU);
    const barred = counts.filter(([kind]) => !isAllowed(demands.settings, kind)).map(([kind]) => [kind, 0]);
    const all: LayerCaps = { ...caps, ...Object.fromEntries(barred) };
    if (counts.every(([kind, count]) => count <= (all[kind] ?? count))) return layout;

    const { model, pool } = this.ground;
    const usable = all[REFUGE] !== 0 && (await this.candidates(demands)).includes(REFUGE);
    const npu = usable ? await pool.get(REFUGE).catch(() => undefined) : undefined;
    return withinCaps(layout, all, (id, soFar) => {
      if (!npu || obstacleTo(model.layers[id], npu.capabilities)) return CPU;
      const held = model.layers.filter((layer) => layer.id === id || holdersOf(soFar, layer.id).includes(REFUGE));
      const bytes = held.reduce((sum, layer) => sum + residentBytes(layer, demands.session), 0);
      const isFull = (countLayers(soFar)[REFUGE] ?? 0) >= (all[REFUGE] ?? Number.POSITIVE_INFINITY);
      return isFull || bytes > npu.capabilities.memoryBytes ? CPU : REFUGE;
    });
  }
}

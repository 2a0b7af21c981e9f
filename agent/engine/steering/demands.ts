/** Checks settings against the model and the device, and turns them into what the planner and the pool need. */
import type { SessionOptions } from '../../backend/backend.js';
import { CPU_SUPPORT } from '../../backend/cpu/support.js';
import { BackendFault } from '../../backend/fault.js';
import { CPU, splitName } from '../../backend/names.js';
import { backendKinds } from '../../backend/registry.js';
import type { Model } from '../../model/model.js';
import { formatBytes } from '../../model/progress.js';
import { type Ability, assignLayers } from '../../placement/assign.js';
import { compilerMemoryIn, compilerPeak } from '../../placement/compiler-memory.js';
import { bytesOn } from '../../placement/cost-model.js';
import { backendsOf, extraBytes, type Layout } from '../../placement/layout.js';
import { type Assignment, layerId, parsePlacement, placementError } from '../../placement/placement.js';
import { type BackendPool, weightCopiesOf } from '../backend-pool.js';
import { memoryNeed } from '../memory-check.js';
import { blaming, type EngineSettings, SettingError } from '../settings.js';
import type { PipelineOptions } from '../types.js';

export interface Demands {
  readonly settings: EngineSettings;
  readonly session: SessionOptions;
  /** The phases that are not left to the planner. */
  readonly fixed: Partial<Layout>;
  /** Memory beyond one copy of the model. */
  readonly spareBytes: number;
  /** Fewer than the session's under a low memory limit, which keeps the model on the CPU. */
  readonly usableSlots: number;
  /** Whether the layers that draft have room too. */
  readonly drafts: boolean;
}

export interface Ground {
  readonly model: Model;
  readonly pool: BackendPool;
  readonly options: PipelineOptions;
  /** As the engine was opened. */
  readonly session: SessionOptions;
  readonly availableBytes: number;
}

const MOST_THREADS = 256;

export function isAllowed({ backends }: EngineSettings, backend: string): boolean {
  return backend === CPU || !backends || backends.includes(splitName(backend).kind);
}

/** A fault while a placement is being set up is a refusal of it. */
export async function refusingFaults<T>(work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    if (!(error instanceof BackendFault)) throw error;
    throw placementError(`the placement cannot be had: ${error.message}`, error);
  }
}

function checkValues(settings: EngineSettings, kinds: readonly string[]): void {
  for (const key of ['threads', 'memoryMb', 'bytesPerSecond', 'tokensPerSecond'] as const) {
    const value = settings[key] ?? 1;
    if (!(value > 0 && Number.isFinite(value)))
      throw new SettingError(key, 'usage', `${value} is not a number above 0`);
  }
  const { threads = 1, backends = [] } = settings;
  if (!Number.isInteger(threads) || threads > MOST_THREADS) {
    throw new SettingError('threads', 'usage', `${threads} is not a whole number from 1 to ${MOST_THREADS}`);
  }
  const unknown = backends.find((kind) => !kinds.includes(kind));
  if (unknown === undefined) return;
  throw new SettingError('backends', 'invalid_placement', `there is no back end ${unknown}; use ${kinds.join(', ')}`);
}

/** Starts the plugins that the placement names, to learn what they can run. Undefined for `auto`. */
async function resolve({ model, pool, options, session }: Ground, text: string): Promise<Assignment | undefined> {
  const items = parsePlacement(text);
  if (items === 'auto') return undefined;
  const kinds = backendKinds(options.plugins?.folders);
  for (const { backend, range = [] } of items) {
    for (const end of range) layerId(end, model.layers);
    const confined = pool.quarantined().find((each) => each.backend === backend);
    if (confined) throw placementError(`${backend} is quarantined (${confined.reason}); wait, or clear that`);
    if (options.plugins?.executable || kinds.includes(splitName(backend).kind)) continue;
    throw placementError(`there is no back end ${backend}; use one of ${kinds.join(', ')}, or auto`);
  }
  const cpu = { ...CPU_SUPPORT, memoryBytes: Number.POSITIVE_INFINITY };
  const plugins = new Map<string, Ability>();
  for (const { backend } of items.filter((item) => item.backend !== CPU)) {
    plugins.set(backend, (await refusingFaults(() => pool.get(backend))).capabilities);
  }
  return assignLayers(items, model.layers, session, (backend) => plugins.get(backend) ?? cpu);
}

/** A placement that is in force is not resolved again, as one of its back ends may be quarantined just now. */
async function fixedPhases(ground: Ground, settings: EngineSettings, before?: Demands): Promise<Partial<Layout>> {
  const phaseOf = (key: 'placement' | 'prefillPlacement', known?: Assignment) =>
    blaming(key, () =>
      known && settings[key] === before?.settings[key] ? known : resolve(ground, settings[key] ?? 'auto'),
    );
  const decode = await phaseOf('placement', before?.fixed.decode);
  if (settings.prefillPlacement === undefined) return { decode, prefill: decode };
  return { decode, prefill: await phaseOf('prefillPlacement', before?.fixed.prefill) };
}

/** Placement and `backends` contradict each other only within one call. Otherwise `backends` moves the layers off. */
function checkAllowed(given: EngineSettings): void {
  for (const key of ['placement', 'prefillPlacement'] as const) {
    const items = parsePlacement(given[key] ?? 'auto');
    const barred = items === 'auto' ? undefined : items.find(({ backend }) => !isAllowed(given, backend));
    if (!barred) continue;
    const reason = `${barred.backend} is not among the allowed back ends; allow it, or place its layers elsewhere`;
    throw new SettingError(key, 'invalid_placement', reason);
  }
}

/** Each phase fits by itself. This is about both together. */
function checkCopies({ model, pool }: Ground, { fixed, session, spareBytes, settings }: Demands): void {
  const [decode, prefill] = [fixed.decode ?? fixed.prefill, fixed.prefill ?? fixed.decode];
  if (!decode || !prefill) return;
  const layout = { decode, prefill };
  const key = settings.prefillPlacement === undefined ? 'placement' : 'prefillPlacement';
  const extra = extraBytes(layout, model.layers, session, (backend) => weightCopiesOf(pool.running.get(backend)));
  if (extra > spareBytes) {
    const reason = `the placement holds ${formatBytes(extra)} of layers twice, and ${formatBytes(spareBytes)} is spare; allow more memory, or place fewer layers twice`;
    throw new SettingError(key, 'out_of_memory', reason);
  }
  const peak = compilerPeak(layout, model.layers, (name) =>
    compilerMemoryIn(pool.running.get(name)?.capabilities.facts),
  );
  if (peak > spareBytes) {
    const reason = `compiling the placement takes ${formatBytes(peak)}, and ${formatBytes(spareBytes)} is spare; allow more memory, or get smaller graphs with fewer layers or a lower HEXLING_QNN_COMPILE_MB`;
    throw new SettingError(key, 'out_of_memory', reason);
  }
  for (const backend of backendsOf(layout).filter((each) => each !== CPU)) {
    const bytes = bytesOn({ layers: model.layers, session }, layout, backend);
    const most = pool.running.get(backend)?.capabilities.memoryBytes ?? bytes;
    if (bytes <= most) continue;
    const reason = `both placements together give ${backend} ${formatBytes(bytes)}, and it has ${formatBytes(most)}; give it fewer layers`;
    throw new SettingError(key, 'invalid_placement', reason);
  }
}

/**
 * What the device had free at the start, within the limit. The CPU pays only for the sequences in use, so there a low
 * limit leaves fewer; an accelerator allocates them all when it loads a layer.
 */
export function budgetOf(
  { model, availableBytes, options }: Pick<Ground, 'model' | 'availableBytes'> & Partial<Pick<Ground, 'options'>>,
  session: SessionOptions,
  memoryMb = Number.POSITIVE_INFINITY,
  accelerated = true,
): Pick<Demands, 'spareBytes' | 'usableSlots' | 'drafts'> {
  const drafting = { ...model, layers: [...model.layers, ...(options?.draftLayers ?? [])] };
  const drafts = memoryNeed(drafting, { ...session, slots: accelerated ? session.slots : 1 }) <= memoryMb * 1e6;
  const needOf = (slots: number): number => memoryNeed(drafts ? drafting : model, { ...session, slots });
  let usableSlots = session.slots;
  while (!accelerated && usableSlots > 1 && needOf(usableSlots) > memoryMb * 1e6) usableSlots--;
  const need = needOf(usableSlots);
  if (need <= memoryMb * 1e6)
    return { usableSlots, drafts, spareBytes: Math.max(0, Math.min(memoryMb * 1e6, availableBytes) - need) };
  const sequences = usableSlots > 1 ? `${usableSlots} sequences` : 'a context';
  const reason = `${model.name} needs ${Math.ceil(need / 1e6)} MB with ${sequences} of ${session.context} tokens, not ${memoryMb}; allow that much, or use a smaller model or context`;
  throw new SettingError('memoryMb', 'out_of_memory', reason);
}

/** `given` lies over the options. Changes nothing, except that it may start plugins. */
export async function demandsOf(
  ground: Ground,
  given: EngineSettings,
  inForce: Layout,
  before?: Demands,
): Promise<Demands> {
  const defined = Object.fromEntries(Object.entries(given).filter(([, value]) => value !== undefined));
  const settings: EngineSettings = { ...ground.options, ...defined };
  checkValues(settings, backendKinds(ground.options.plugins?.folders));
  for (const key of ['placement', 'prefillPlacement'] as const)
    await blaming(key, () => parsePlacement(settings[key] ?? 'auto'));
  checkAllowed(given);
  const { threads = ground.session.threads, activations = ground.session.activations } = settings;
  const session = { ...ground.session, threads, activations };
  const fixed = await fixedPhases(ground, settings, before);
  const assigned = [...(fixed.decode ?? inForce.decode), ...(fixed.prefill ?? inForce.prefill)];
  const accelerated = assigned.some((backend) => backend !== CPU && isAllowed(settings, backend));
  const demands = { settings, session, fixed, ...budgetOf(ground, session, settings.memoryMb, accelerated) };
  checkCopies(ground, demands);
  return demands;
}

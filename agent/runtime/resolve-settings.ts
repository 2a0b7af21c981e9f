/** Checks settings against a model and the device, and works out what they mean for its session and its memory. */
import type { SessionOptions } from '../backend/backend.js';
import { CPU_SUPPORT } from '../backend/cpu/support.js';
import { BackendFault } from '../backend/fault.js';
import { CPU, splitName } from '../backend/names.js';
import { backendKinds } from '../backend/registry.js';
import type { Model } from '../model/model.js';
import type { Layer } from '../model/ops.js';
import { formatBytes } from '../model/progress.js';
import type { Tower } from '../model/vision/tower.js';
import { type Ability, assignLayers } from '../placement/assign.js';
import { compilerMemoryIn, compilerPeak } from '../placement/compiler-memory.js';
import { bytesOn } from '../placement/cost-model.js';
import { layerId, type PhasePlacement, parsePlacement, placementError } from '../placement/notation.js';
import { backendsOf, extraBytes, type Placement } from '../placement/placement.js';
import { type Backends, footprintOf } from './backends.js';
import { type Budget, budgetOf } from './memory.js';
import { blaming, type EngineSettings, SettingError } from './settings.js';

export interface PlacedModel extends Model {
  /** Loaded beside the model. They count against a memory limit, and give way to one that is too low. */
  readonly draftLayers?: readonly Layer[];
  /** What its engine holds outside the back ends. */
  readonly hostBytes?: number;
  /** Of a language model with a tower: the rows of a sample picture, which are far larger than a word's. */
  readonly sampleImage?: () => Promise<Float32Array>;
  /** If its layers are those of a vision tower. */
  readonly tower?: Tower;
}

export interface ResolvedSettings extends Budget {
  readonly settings: EngineSettings;
  readonly session: SessionOptions;
  /** The phases that are not left to the planner. */
  readonly fixed: Partial<Placement>;
}

const MOST_THREADS = 256;
const PLACEMENT_KEYS = ['placement', 'prefillPlacement'] as const;

/** The cause of a refusal that says nothing about the model or the placement. */
const QUARANTINED = Symbol('quarantined');

export function isDueToQuarantine(error: unknown): boolean {
  return error instanceof Error && (error.cause === QUARANTINED || isDueToQuarantine(error.cause));
}

export function isAllowed({ backends }: EngineSettings, backend: string): boolean {
  return backend === CPU || !backends || backends.includes(splitName(backend).kind);
}

/** A fault while a placement is being set up is a refusal of it. */
export function refuseFault(error: unknown): never {
  throw error instanceof BackendFault ? placementError(`the placement cannot be had: ${error.message}`, error) : error;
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

/** Placement and `backends` contradict each other only within one call. Otherwise `backends` moves the layers off. */
function checkAllowed(given: EngineSettings, text = 'auto'): void {
  const items = parsePlacement(text);
  const barred = items === 'auto' ? undefined : items.find(({ backend }) => !isAllowed(given, backend));
  if (!barred) return;
  throw placementError(`${barred.backend} is not among the allowed back ends; allow it, or place its layers elsewhere`);
}

/** Starts the plugins that the placement names, to learn what they can run. Undefined for `auto`. */
async function resolvePlacement(
  { layers }: Model,
  backends: Backends,
  text = 'auto',
): Promise<PhasePlacement | undefined> {
  const items = parsePlacement(text);
  if (items === 'auto') return undefined;
  const { quarantine, options } = backends.device;
  const kinds = backendKinds(options.plugins?.folders);
  for (const { backend, range = [] } of items) {
    for (const end of range) layerId(end, layers);
    const out = quarantine.of(backend);
    if (out) throw placementError(`${backend} is quarantined (${out.reason}); wait, or clear that`, QUARANTINED);
    if (options.plugins?.executable || kinds.includes(splitName(backend).kind)) continue;
    throw placementError(`there is no back end ${backend}; use one of ${kinds.join(', ')}, or auto`);
  }
  const cpu = { ...CPU_SUPPORT, memoryBytes: Number.POSITIVE_INFINITY };
  const plugins = new Map<string, Ability>();
  for (const { backend } of items.filter((item) => item.backend !== CPU)) {
    const on = await backends.get(backend).catch(refuseFault);
    plugins.set(backend, { ...on.capabilities, ...footprintOf(on) });
  }
  return assignLayers(items, layers, backends.session, (backend) => plugins.get(backend) ?? cpu);
}

/** Each phase fits by itself. This is about both together. */
function checkCopies({ layers }: Model, { running }: Backends, resolved: ResolvedSettings): void {
  const { fixed, session, spareBytes, settings } = resolved;
  const [decode, prefill] = [fixed.decode ?? fixed.prefill, fixed.prefill ?? fixed.decode];
  if (!decode || !prefill) return;
  const placement = { decode, prefill };
  const key = settings.prefillPlacement === undefined ? 'placement' : 'prefillPlacement';
  const extra = extraBytes(placement, layers, session, (backend) => footprintOf(running.get(backend)));
  if (extra > spareBytes) {
    const reason = `the placement holds ${formatBytes(extra)} of layers twice or of wider caches, and ${formatBytes(spareBytes)} is spare; allow more memory, or place fewer layers twice`;
    throw new SettingError(key, 'out_of_memory', reason);
  }
  const peak = compilerPeak(placement, layers, (name) => compilerMemoryIn(running.get(name)?.capabilities.facts));
  if (peak > spareBytes) {
    const reason = `compiling the placement takes ${formatBytes(peak)}, and ${formatBytes(spareBytes)} is spare; allow more memory, or get smaller graphs with fewer layers or a lower HEXLING_QNN_COMPILE_MB`;
    throw new SettingError(key, 'out_of_memory', reason);
  }
  for (const backend of backendsOf(placement).filter((each) => each !== CPU)) {
    const bytes = bytesOn({ layers, session }, placement, backend, footprintOf(running.get(backend)));
    const most = running.get(backend)?.capabilities.memoryBytes ?? bytes;
    if (bytes <= most) continue;
    const reason = `both placements together give ${backend} ${formatBytes(bytes)}, and it has ${formatBytes(most)}; give it fewer layers`;
    throw new SettingError(key, 'invalid_placement', reason);
  }
}

async function requireTrials(
  { layers }: Model,
  { running, verdicts }: Backends,
  phase: PhasePlacement = [],
): Promise<void> {
  for (const [name, on] of [...running]) {
    const own = layers.filter((_, id) => phase[id] === name);
    await verdicts.require(on, own).catch(refuseFault);
  }
}

/** `given` lies over `base`. Changes nothing, except that it may start plugins. */
export async function resolveSettings(
  model: PlacedModel,
  backends: Backends,
  { base, given }: Record<'base' | 'given', EngineSettings>,
  inForce: Placement,
  before?: ResolvedSettings,
): Promise<ResolvedSettings> {
  const { memory, options } = backends.device;
  const settings = { ...base, ...Object.fromEntries(Object.entries(given).filter(([, value]) => value !== undefined)) };
  checkValues(settings, backendKinds(options.plugins?.folders));
  for (const key of PLACEMENT_KEYS) await blaming(key, () => checkAllowed(given[key] ? given : {}, settings[key]));
  // A placement that is in force is not resolved again, as one of its back ends may be quarantined just now.
  const phaseOf = (key: (typeof PLACEMENT_KEYS)[number], known?: PhasePlacement) =>
    blaming(key, () =>
      known && settings[key] === before?.settings[key] ? known : resolvePlacement(model, backends, settings[key]),
    );
  const decode = await phaseOf('placement', before?.fixed.decode);
  const prefill =
    settings.prefillPlacement === undefined ? decode : await phaseOf('prefillPlacement', before?.fixed.prefill);

  const { threads = backends.session.threads, activations = 'int8' } = settings;
  const session = { ...backends.session, threads, activations };
  const placed = [...(decode ?? inForce.decode), ...(prefill ?? inForce.prefill)];
  const accelerated = placed.some((backend) => backend !== CPU && isAllowed(settings, backend));
  const budget = budgetOf(model, session, memory.shareOf(backends), settings.memoryMb, accelerated);
  const resolved = { settings, session, fixed: { decode, prefill }, ...budget };
  checkCopies(model, backends, resolved);
  // Last, as a trial may compile, and so needs the memory that has just been checked.
  await blaming('placement', () => requireTrials(model, backends, decode));
  await blaming('prefillPlacement', () => requireTrials(model, backends, prefill));
  return resolved;
}

/** What `auto` would choose for a model, and why, without loading it. */
import { existsSync } from 'node:fs';
import { CPU } from '../backend/names.js';
import { readMemoryRoom } from '../device/memory.js';
import type { EngineOptions } from '../engine/types.js';
import { HexlingError } from '../errors.js';
import { type Model, openModel } from '../model/model.js';
import { type Alternative, alternativesTo } from '../placement/alternatives.js';
import { DEFAULT_MIX, type Prediction, predict } from '../placement/cost-model.js';
import type { Placement } from '../placement/placement.js';
import { type Problem, planPlacement } from '../placement/planner.js';
import { kindOf, type Profile } from '../placement/profile.js';
import { PROFILE_FORMAT, profileSchema } from '../placement/profile-schema.js';
import { withoutRivals } from '../placement/rivals.js';
import { Backends } from '../runtime/backends.js';
import { Device } from '../runtime/device.js';
import { sessionFor } from '../runtime/loaded-model.js';
import { budgetOf, requireMemory } from '../runtime/memory.js';
import { installedKinds } from '../runtime/profiler/presence.js';
import { Profiler } from '../runtime/profiler/profiler.js';
import { planSlots } from '../runtime/slot-plan.js';
import { VersionedFile } from '../store/versioned-file.js';

export interface PlanOptions extends EngineOptions {
  /** A saved profile, in place of this device's. */
  readonly profilePath?: string;
  readonly saveProfilePath?: string;
  readonly afresh?: boolean;
  readonly promptTokens?: number;
  readonly outputTokens?: number;
}

export interface PlanReport {
  readonly model: Model;
  readonly problem: Problem;
  readonly placement: Placement;
  readonly prediction: Prediction;
  readonly alternatives: readonly Alternative[];
  /** Back ends that were not considered, with the reason. */
  readonly passedOver: ReadonlyMap<string, string>;
}

type Findings = Pick<PlanReport, 'passedOver'> & { readonly profile: Profile };

const profileFile = (path: string) => new VersionedFile(path, PROFILE_FORMAT, profileSchema);

async function readProfile(path: string, { layers, name }: Model): Promise<Findings> {
  const remedy = 'make one with `hexling plan --save-profile FILE`';
  const profile = existsSync(path) ? await profileFile(path).read() : undefined;
  if (!profile) throw new HexlingError('io_failed', `there is no profile ${path}; ${remedy}`);
  const unknown = layers.find((layer) => !profile[CPU]?.layers[kindOf(layer)]);
  if (!unknown) return { profile, passedOver: new Map() };
  const reason = `has no time on cpu for layer ${unknown.name} of ${name}, so it is of another model`;
  throw new HexlingError('io_failed', `${path} ${reason}; ${remedy}`);
}

async function measureProfile(model: Model, options: PlanOptions): Promise<Findings> {
  const session = await sessionFor(model, options);
  const installed = [...(await installedKinds({ cacheFolder: options.cacheFolder, ...options.plugins }))];
  const profiler = new Profiler(model, session, new Backends(new Device(options), model.layers, session), options);
  await profiler.cover([...installed.flatMap(([kind, absence]) => (absence ? [] : kind)), CPU]);
  const profile = profiler.profile();
  if (!profile) throw new HexlingError('backend_failed', profiler.failures.get(CPU) ?? 'cpu could not be measured');
  const absent = installed.flatMap(([kind, absence]) => (absence ? [[kind, absence] as const] : []));
  return { profile, passedOver: new Map([...absent, ...profiler.failures]) };
}

export async function reportPlan(options: PlanOptions): Promise<PlanReport> {
  const model = await openModel(options.modelPath, options);
  const { profilePath, promptTokens = DEFAULT_MIX.promptTokens, outputTokens = DEFAULT_MIX.outputTokens } = options;
  // A saved profile is of another device, whose memory is not ours.
  const room = profilePath ? undefined : await readMemoryRoom();
  const availableBytes = Math.min(room?.availableBytes ?? Number.MAX_SAFE_INTEGER, 1e6 * (options.memoryMb ?? 1e9));
  const lean = await sessionFor(model, options);
  const session = { ...lean, ...planSlots(model, [], lean, availableBytes, options) };
  if (room) requireMemory(model, session, room);
  const { spareBytes } = budgetOf(model, session, { capacity: availableBytes, taken: 0 }, options.memoryMb);

  const { profile, passedOver } = await (profilePath
    ? readProfile(profilePath, model)
    : measureProfile(model, options));
  if (options.saveProfilePath) await profileFile(options.saveProfilePath).write(profile);
  const mix = { promptTokens, outputTokens, depth: promptTokens + outputTokens / 2 };
  const problem = withoutRivals({ layers: model.layers, session, profile, mix, caps: {}, spareBytes });
  const outdone = Object.keys(profile).filter((kind) => !problem.profile[kind]);
  const reasons = outdone.map((kind) => [kind, 'another back end is as fast on the same device'] as const);
  const placement = planPlacement(problem);
  const alternatives = alternativesTo(placement, problem);
  return {
    model,
    problem,
    placement,
    prediction: predict(problem, placement),
    alternatives,
    passedOver: new Map([...passedOver, ...reasons]),
  };
}

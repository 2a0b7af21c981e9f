/** What is amiss with a device, from what it reports and what the broker retains for it. */

import { CPU, splitName } from '../../backend/names.js';
import { parsePlacement } from '../../placement/notation.js';
import { parseScope, scopeOf } from '../../protocol/model-name.js';
import { refusalOfManifest } from '../../protocol/model-report.js';
import { leavesOf } from '../../protocol/policy/layers.js';
import { type Reported, updatesOf } from '../../protocol/reported.js';

/** What is retained for one target. */
export interface Wanted {
  /** By name, which the first chat model's lacks. */
  models?: Map<string | undefined, { readonly version?: number; readonly sha256?: string }>;
  policyDigest?: string;
  /** The versions of these three. */
  trust?: number;
  config?: number;
  agent?: number;
}

function modelLag(reported: Reported, wanted: ReadonlyMap<string, Wanted>, name?: string): string | undefined {
  const model = updatesOf(reported, name);
  const subject = name === undefined ? 'model' : `model ${name}`;
  for (const [topic, { models }] of wanted) {
    const { version, sha256 } = models?.get(name) ?? {};
    if (version === undefined) continue;
    const target = scopeOf(topic, name);
    const refusal = refusalOfManifest(model.refused, { target, version, sha256 });
    if (refusal) return `${subject} refused (${refusal.code})`;
    if ((model.accepted?.[target] ?? 0) < version) return `${subject} not received`;
  }
  // A device that a rollout leaves out is where it should be.
  const { state = 'active', bytes, size = 0, target = '', error } = model.update ?? {};
  if (state === 'active' || state === 'held' || parseScope(target).name !== name) return undefined;
  if (error?.code === 'no_sender') return `${subject} has no sender`;
  const share = state === 'downloading' && bytes !== undefined ? ` ${Math.floor((100 * bytes) / size)}%` : '';
  return `${subject} ${state.replace('_', ' ')}${share}`;
}

function policyLag({ policy }: Reported, wanted: ReadonlyMap<string, Wanted>): string | undefined {
  for (const [target, { policyDigest }] of wanted) {
    if (policyDigest === undefined) continue;
    const refusal = policy?.refused?.find((each) => each.target === target && each.digest === policyDigest);
    if (refusal) return `policy refused (${refusal.key ?? refusal.code})`;
    if (policy?.accepted?.[target]?.digest === policyDigest) continue;
    return policy?.pending?.[target]?.digest === policyDigest ? 'policy pending' : 'policy not received';
  }
  return undefined;
}

function changeLag(
  reported: Reported,
  wanted: ReadonlyMap<string, Wanted>,
  kind: 'trust' | 'config' | 'agent',
): string | undefined {
  const subject = { trust: 'trust list', config: 'settings', agent: 'agent' }[kind];
  const { targets = {}, refused } = reported[kind] ?? {};
  for (const [target, { [kind]: version }] of wanted) {
    // A device holds one trust list, whichever target it came from.
    const standing = kind === 'trust' ? Object.values(targets)[0] : targets[target];
    if (version === undefined || (kind === 'trust' && standing?.version > version)) continue;
    const refusal = refused?.find((each) => each.target === target && each.version === version);
    if (refusal) return `${subject} refused (${refusal.code})`;
    if (!standing || standing.version < version) return `${subject} not received`;
    if (standing.error?.code === 'no_sender') return `${subject} has no sender`;
    if (standing.state !== 'active' && standing.state !== 'overridden')
      return `${subject} ${standing.state.replace('_', ' ')}`;
  }
  return undefined;
}

/** Why it is not in its desired state. `wanted` holds the device's own targets, the strongest first. */
export function lagOf(reported: Reported, wanted: ReadonlyMap<string, Wanted>): string[] {
  const pushed = [...wanted.values()].flatMap(({ models }) => [...(models?.keys() ?? [])]);
  const names = new Set([undefined, ...pushed, ...Object.keys(reported.updates ?? {})]);
  const lags = [...names].map((name) => modelLag(reported, wanted, name));
  const changes = (['trust', 'config', 'agent'] as const).map((kind) => changeLag(reported, wanted, kind));
  return [...lags, policyLag(reported, wanted), ...changes].flatMap((lag) => lag ?? []);
}

/** What a push to `all` would not change, because a stronger target sets it. */
export function pinsOf({ model, updates = {}, policy }: Reported, weakest: string): string[] {
  const nameOf = (target: string): string =>
    target.split('/').at(-2) === 'devices' ? 'device' : `group ${target.split('/').at(-1)}`;
  const sources = Object.entries(policy?.sources ?? {});
  for (const scope of new Set([model, ...Object.values(updates)].flatMap((each) => each?.desired ?? []))) {
    const { target, name } = parseScope(scope);
    sources.unshift([name === undefined ? 'model' : `model ${name}`, target]);
  }
  const targets = new Set(sources.map(([, target]) => target).filter((target) => target !== weakest));
  return [...targets].map((target) => {
    const keys = sources.filter(([, source]) => source === target).map(([key]) => key);
    return `${nameOf(target)} pins ${keys.join(', ')}`;
  });
}

export function limitsOf({ policy }: Reported): Record<string, number> {
  const limits = leavesOf(Object(policy?.limits));
  return Object.fromEntries(limits.flatMap(([key, value]) => (typeof value === 'number' ? [[key, value]] : [])));
}

function backendsOf(placement: unknown): string[] {
  try {
    const items = parsePlacement(String(placement ?? 'auto'));
    return items === 'auto' ? [] : items.map(({ backend }) => backend);
  } catch {
    return [];
  }
}

/** The accelerators whose layers are elsewhere: quarantined ones, and those that it is asked to use in vain. */
export function fallbacksOf({ quarantined = [], policy, placement, configured_placement }: Reported): string[] {
  const faulty = quarantined.map(({ backend }) => backend);
  const inUse = [CPU, ...faulty, ...backendsOf(placement)];
  const allowed = policy?.backends;
  const isAllowed = (name: string): boolean => !Array.isArray(allowed) || allowed.includes(splitName(name).kind);
  const wanted = backendsOf(policy?.placement ?? configured_placement).filter(isAllowed);
  const unused = new Set(placement ? wanted.filter((name) => !inUse.includes(name)) : []);
  return [
    ...quarantined.map(({ backend, cause }) => `${backend} quarantined (${cause})`),
    ...[...unused].map((name) => `${name} unused`),
  ];
}

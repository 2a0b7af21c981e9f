/** `reported.policy`: the keys in force, the policy that each target contributes, and what was refused. */

import { type Layer, merge, sourcesOf } from '../../protocol/policy/layers.js';
import type { Refusal, ReportedPolicy } from '../../protocol/policy/report.js';
import { PolicyError } from '../../protocol/policy/schema.js';
import { problemOf } from '../../protocol/problem.js';
import type { Entry } from './record.js';

export function refusalOf(
  target: string,
  { version, digest }: Pick<Refusal, 'version' | 'digest'>,
  error: unknown,
): Refusal {
  return { target, version, digest, key: error instanceof PolicyError ? error.key : undefined, ...problemOf(error) };
}

function receiptsOf(entries: readonly (readonly [string, Entry])[]): ReportedPolicy['accepted'] {
  const receipts = entries.map(([target, { policy, ...receipt }]) => [target, receipt]);
  return receipts.length > 0 ? Object.fromEntries(receipts) : undefined;
}

/** Undefined if the device has heard of no policy. The maps are by target. */
export function policyReport(
  layers: readonly Layer[],
  accepted: ReadonlyMap<string, Entry>,
  offers: ReadonlyMap<string, Entry>,
  refusals: ReadonlyMap<string, Refusal>,
): ReportedPolicy | undefined {
  const inForce = [...accepted].filter(([target]) => layers.some((layer) => layer.target === target));
  const refused = [...refusals.values()];
  for (const [target, entry] of inForce) {
    const setAside = layers.find((layer) => layer.target === target)?.setAside ?? [];
    refused.push(...setAside.map((error): Refusal => ({ ...refusalOf(target, entry, error), partial: true })));
  }
  if (inForce.length + offers.size + refused.length === 0) return undefined;
  return {
    version: layers.at(-1)?.policy.version,
    ...merge(layers),
    sources: sourcesOf(layers),
    accepted: receiptsOf(inForce),
    pending: receiptsOf([...offers].filter(([target, { digest }]) => refusals.get(target)?.digest !== digest)),
    refused: refused.length > 0 ? refused : undefined,
  };
}

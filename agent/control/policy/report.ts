/** `reported.policy`: the keys in force, the policy that each target contributes, and what was refused. */
import { createHash } from 'node:crypto';
import { z } from 'zod';
import { problemOf } from '../protocol/problem.js';
import { type Layer, merge, sourcesOf } from './layers.js';
import { type Entry, receiptSchema } from './record.js';
import { PolicyError } from './schema.js';

const refusalSchema = z.object({
  target: z.string(),
  version: z.int().optional(),
  digest: z.string(),
  key: z.string().optional(),
  code: z.string(),
  message: z.string(),
  /** Only this key is out of force. The rest of the policy, accepted earlier, holds. */
  partial: z.literal(true).optional(),
});

/** Its other keys are those of a policy. */
export const reportedPolicySchema = z.looseObject({
  /** Of the strongest policy in force. */
  version: z.int().optional(),
  /** For each key in force, such as `limits.threads`, the target whose policy sets it. */
  sources: z.record(z.string(), z.string()).optional(),
  accepted: z.record(z.string(), receiptSchema).optional(),
  /** Valid, and waiting for a model to be tried on. */
  pending: z.record(z.string(), receiptSchema).optional(),
  refused: z.array(refusalSchema).optional(),
});

export type Refusal = z.output<typeof refusalSchema>;
export type ReportedPolicy = z.output<typeof reportedPolicySchema>;

export function digestOf(payload: Uint8Array | string): string {
  return createHash('sha256').update(payload).digest('hex').slice(0, 12);
}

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

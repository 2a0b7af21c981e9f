/** A policy, and all that can be checked of one without a device. */

import { z } from 'zod';
import { POWER_MODES } from '../../backend/backend.js';
import { CPU, KIND_PATTERN, splitName } from '../../backend/names.js';
import { type ErrorCode, HexlingError, messageOf } from '../../errors.js';
import type { Thresholds } from '../../placement/governor-rules.js';
import { parsePlacement } from '../../placement/notation.js';
import { SPECULATION_MODES } from '../../runtime/settings.js';
import { isRecord } from '../../util/values.js';
import { choiceField, integerField, knownSpelling, listField, numberField, section, textField } from '../fields.js';

/** A refusal that names the key at fault, such as `limits.threads`. */
export class PolicyError extends HexlingError {
  constructor(
    readonly key: string | undefined,
    message: string,
    code: ErrorCode = 'invalid_request',
    options?: ErrorOptions,
  ) {
    super(code, message, options);
  }
}

/** `none` lifts the limit of a weaker policy. 0 is refused: some would mean no limit by it, and some a stop. */
function limitField(number: z.ZodType<number>): z.ZodType<number | 'none'> {
  const error = (issue: { input?: unknown }): string =>
    `${number.safeParse(issue.input).error?.issues[0].message}, or none`;
  // Piped, so that a number out of range fails the union as a whole and gets this message too.
  return z.union([number.pipe(z.number()), choiceField(['none'])], { error });
}

const placement = textField()
  .trim()
  .max(1000, 'must have at most 1000 characters')
  .superRefine((text, context) => {
    try {
      parsePlacement(text);
    } catch (error) {
      context.addIssue({ code: 'custom', message: `is not valid: ${messageOf(error)}` });
    }
  });

const backend = textField()
  .trim()
  .toLowerCase()
  .regex(KIND_PATTERN, 'must be a back end such as cpu, opencl, htp or qnn');
const celsius = numberField(0, 150).optional();
const slowing = { throttle_celsius: celsius, critical_celsius: celsius };
const thresholds = { hot_celsius: celsius, cool_celsius: celsius, ...slowing };

const SECTIONS = {
  limits: {
    tokens_per_second: limitField(numberField(0.01)).optional(),
    bandwidth_mb_per_second: limitField(numberField(0.01)).optional(),
    threads: limitField(integerField(1, 256)).optional(),
    memory_mb: limitField(numberField(1)).optional(),
  },
  thermal: {
    ...thresholds,
    samples: integerField(1, 600).optional(),
    dwell_seconds: numberField(0, 86_400).optional(),
    gpu: section(thresholds).optional(),
    npu: section(thresholds).optional(),
    cpu: section(slowing).optional(),
    memory: section(slowing).optional(),
    other: section(slowing).optional(),
  },
};

export const policySchema = section({
  version: integerField(0),
  placement: placement.optional(),
  prefill_placement: placement.optional(),
  backends: listField(backend).optional(),
  power: choiceField(POWER_MODES).optional(),
  speculation: choiceField(SPECULATION_MODES).optional(),
  activations: choiceField(['int8', 'f32']).optional(),
  limits: section(SECTIONS.limits).optional(),
  thermal: section(SECTIONS.thermal).optional(),
});

export type Policy = z.output<typeof policySchema>;
/** What policies say once they are laid over each other. */
export type Directives = Omit<Policy, 'version'>;

export function checkThresholds({ thermal = {} }: Directives, subject: string): void {
  const sections: Record<string, Thresholds | undefined> = { thermal };
  for (const [name, unit] of Object.entries(thermal)) if (isRecord(unit)) sections[`thermal.${name}`] = unit;
  for (const [name, values = {}] of Object.entries(sections)) {
    for (const [lowKey, highKey] of [
      ['cool_celsius', 'hot_celsius'],
      ['throttle_celsius', 'critical_celsius'],
    ] as const) {
      const [low, high] = [values[lowKey], values[highKey]];
      if (low === undefined || high === undefined || low < high) continue;
      const key = `${name}.${lowKey}`;
      throw new PolicyError(key, `${subject}: ${key} (${low}) must be below ${highKey} (${high}).`);
    }
  }
}

function checkBackends(policy: Policy, subject: string): void {
  for (const key of ['placement', 'prefill_placement'] as const) {
    const items = parsePlacement(policy[key] ?? 'auto');
    if (items === 'auto' || !policy.backends) continue;
    const allowed = [CPU, ...policy.backends];
    const barred = items.map((item) => splitName(item.backend).kind).find((kind) => !allowed.includes(kind));
    if (barred)
      throw new PolicyError(key, `${subject}: ${key} uses ${barred}, which is not in backends. Add it there.`);
  }
}

function refusalOf(issue: z.core.$ZodIssue, subject: string): PolicyError {
  const path = z.core.toDotPath(issue.path);
  const stray = issue.code === 'custom' && issue.params?.key ? String(issue.params.key).slice(0, 60) : undefined;
  const key = [path, stray].filter(Boolean).join('.') || undefined;
  for (const [name, shape] of Object.entries(SECTIONS)) {
    const known = Object.keys(shape);
    if (stray && !path.startsWith(name) && known.includes(knownSpelling(stray, known))) {
      return new PolicyError(key, `${subject}: ${key} belongs under ${name}. Move it there.`);
    }
  }
  return new PolicyError(key, `${subject}${path && `: ${path}`} ${issue.message}.`);
}

/** `subject` starts the message of a `PolicyError`. */
export function parsePolicy(value: unknown, subject = 'The policy'): Policy {
  const { data: policy, error } = policySchema.safeParse(value);
  if (error) throw refusalOf(error.issues[0], subject);
  checkThresholds(policy, subject);
  checkBackends(policy, subject);
  return policy;
}

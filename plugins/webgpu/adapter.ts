/** Finds Dawn and a Vulkan device, says what is missing, and opens the device. */
import { createRequire } from 'node:module';
import type { Finding } from '../../agent/backend/finding.js';
import { KNOWN_BACKENDS } from '../../agent/backend/registry.js';
import { findLibrary, type NpmRuntime } from '../../agent/backend/runtimes/npm-location.js';
import { HexlingError, messageOf } from '../../agent/errors.js';
import { Gpu } from './gpu.js';
import { variantNames } from './variants.js';

/**
 * The kernels are ours and requests are checked, so they need no guards. Without its own allocation, a buffer under
 * 8 MiB would be rounded up to a power of two.
 */
const TOGGLES = [
  'disable_robustness',
  'disable_workgroup_init',
  'disable_polyfills_on_integer_div_and_mod',
  'disable_resource_suballocation',
];
/** What Adreno binds. Other GPUs keep to it too, so that they run the same way. */
const MOST_BINDING_BYTES = 128 << 20;
const NEEDED_LIMITS = { maxComputeWorkgroupStorageSize: 32_768, maxStorageBuffersPerShaderStage: 12 };
const GET_A_DRIVER =
  'install a Vulkan 1.1 driver and its loader (on Debian 13: apt install mesa-vulkan-drivers libvulkan1)';

export interface Survey {
  /** Without an adapter, the last is the reason. */
  readonly findings: Finding[];
  readonly adapter?: GPUAdapter;
  /** Dawn stops when this is collected. */
  readonly instance?: GPU;
}

const fine = (subject: string, detail: string): Finding => ({ severity: 'ok', subject, detail, remedy: '' });

export function isSoftware({ info }: GPUAdapter): boolean {
  return info.isFallbackAdapter;
}

export function describeAdapter({ info }: GPUAdapter): string {
  return `${info.device}, driver ${info.description}`;
}

export async function survey(): Promise<Survey> {
  const findings: Finding[] = [];
  const problem = (subject: string, detail: string, remedy: string): Survey => ({
    findings: [...findings, { severity: 'problem', subject, detail, remedy }],
  });
  let path: string;
  try {
    path = await findLibrary('webgpu', KNOWN_BACKENDS.get('webgpu')?.runtime as NpmRuntime);
  } catch (error) {
    const [detail, remedy] = messageOf(error).split(/; (?!.*; )/);
    return problem('Dawn', detail, remedy);
  }
  let dawn: { create(options: string[]): GPU };
  try {
    dawn = createRequire(import.meta.url)(path);
  } catch (error) {
    return problem(
      'Dawn',
      `${path} cannot be loaded: ${messageOf(error)}`,
      "it needs glibc 2.34 and GCC 12's libstdc++",
    );
  }
  findings.push(fine('Dawn', path));

  const wanted = process.env.HEXLING_WEBGPU_ADAPTER;
  const instance = dawn.create([
    'backend=vulkan',
    `enable-dawn-features=${TOGGLES}`,
    ...(wanted ? [`adapter=${wanted}`] : []),
  ]);
  let refusal = '';
  const adapter = await (async () => instance.requestAdapter({ powerPreference: 'high-performance' }))().catch(
    (error) => {
      refusal = messageOf(error);
    },
  );
  if (!adapter && wanted) {
    // Dawn matches the driver's own spelling, which only this message has: an adapter's `info` is in lower case.
    const names = [...refusal.matchAll(/name: '(.*)'/g)].map(([, name]) => `"${name}"`).join(', ') || 'none';
    const detail = `no Vulkan device has "${wanted}" in its name (found: ${names})`;
    return problem('Vulkan', detail, 'change or unset HEXLING_WEBGPU_ADAPTER');
  }
  if (!adapter) return problem('Vulkan', 'there is no Vulkan device that Dawn accepts', GET_A_DRIVER);
  for (const [limit, needed] of Object.entries(NEEDED_LIMITS)) {
    const offered = adapter.limits[limit as keyof typeof NEEDED_LIMITS];
    if (offered >= needed) continue;
    return problem(
      'Vulkan',
      `${describeAdapter(adapter)} has a ${limit} of ${offered}, not ${needed}`,
      'use another back end',
    );
  }
  findings.push(
    isSoftware(adapter)
      ? {
          severity: 'warning',
          subject: 'Vulkan',
          detail: `${describeAdapter(adapter)} computes on the CPU, so auto does not choose it`,
          remedy: `for a GPU, ${GET_A_DRIVER}, and join the group render`,
        }
      : fine('Vulkan', describeAdapter(adapter)),
    fine('WebGPU variants', variantNames(adapter).join(' ')),
  );
  return { findings, adapter, instance };
}

function bindingBytes(written = process.env.HEXLING_WEBGPU_BINDING_KB): number {
  if (!written) return MOST_BINDING_BYTES;
  if (/^[1-9]\d*$/.test(written)) return Math.min(1024 * Number(written), MOST_BINDING_BYTES);
  throw new HexlingError('usage', `HEXLING_WEBGPU_BINDING_KB is "${written}"; give a whole number above 0`);
}

export async function openDevice(adapter: GPUAdapter): Promise<Gpu> {
  const bytes = bindingBytes();
  const device = await adapter.requestDevice({
    requiredFeatures: adapter.features.has('subgroups') ? ['subgroups'] : [],
    requiredLimits: { ...NEEDED_LIMITS, maxBufferSize: adapter.limits.maxBufferSize },
  });
  return new Gpu(device, bytes);
}

/** Which back ends are worth a look, known without starting any: a board without accelerators pays nothing for `auto`. */
import { discoverPlugins } from '../../backend/plugin/discovery.js';
import type { PluginOptions } from '../../backend/plugin/plugin-backend.js';
import { findDeviceNodes } from '../../device/device-nodes.js';

interface Need {
  readonly purpose: 'GPU' | 'NPU';
  /** Stands in for the device, when it has this value or, without one, any. */
  readonly variable: string;
  readonly value?: string;
}

const NPU: Need = { purpose: 'NPU', variable: 'HEXLING_HTP_EMULATOR', value: '1' };
const NEEDS = new Map<string, Need>([
  ['opencl', { purpose: 'GPU', variable: 'HEXLING_OPENCL_DEVICE' }],
  ['htp', NPU],
  ['qnn', NPU],
]);

/** Each installed kind of plugin, with the reason to pass it over, if there is one. */
export async function installedKinds(options: PluginOptions = {}): Promise<Map<string, string | undefined>> {
  const env = { ...process.env, ...options.env };
  const nodes = await findDeviceNodes(env.HEXLING_DEV_ROOT || undefined);
  const absence = (need: Need | undefined): string | undefined => {
    if (!need || nodes.some(({ purpose }) => purpose === need.purpose)) return undefined;
    const given = env[need.variable];
    if (given && given === (need.value ?? given)) return undefined;
    return `this machine has no ${need.purpose} device node; set ${need.variable}=${need.value ?? 'NAME'} to try it anyway`;
  };
  return new Map([...discoverPlugins(options.folders).keys()].map((kind) => [kind, absence(NEEDS.get(kind))]));
}

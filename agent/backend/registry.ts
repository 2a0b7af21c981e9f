/** The back ends that Hexling knows by name, and what each can run, without starting any. */
import { OP_FORMS, type OpForm } from '../model/op-forms.js';
import { WEIGHT_TYPE_NAMES } from '../model/weight-types.js';
import type { Capabilities } from './backend.js';
import { CPU_SUPPORT } from './cpu/support.js';
import { discoverPlugins } from './plugin/discovery.js';

export type Support = Pick<Capabilities, 'ops' | 'weightTypes'>;

const PLAIN: readonly OpForm[] = ['embed', 'norm', 'matmul', 'rope', 'attention', 'glu', 'conv', 'delta'];

/** For `obstacleTo`. A running plugin's handshake has the last word. */
export const KNOWN_BACKENDS: Readonly<Record<string, Support>> = {
  cpu: CPU_SUPPORT,
  opencl: { ops: OP_FORMS.filter((form) => form !== 'int8 attention'), weightTypes: WEIGHT_TYPE_NAMES },
  htp: { ops: PLAIN, weightTypes: ['Q4_0', 'Q4_1', 'Q8_0'] },
  qnn: { ops: ['norm', 'matmul', 'rope', 'attention', 'glu', 'gainless norm'], weightTypes: ['Q4_0', 'Q8_0'] },
};

/** The known back ends, installed or not, then any other plugins in the folders. */
export function backendKinds(folders?: readonly string[]): string[] {
  return [...new Set([...Object.keys(KNOWN_BACKENDS), ...discoverPlugins(folders).keys()])];
}

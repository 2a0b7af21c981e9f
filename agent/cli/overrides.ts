/** Devices that a push does not reach, because a stronger target's message applies to them. */

import { Option } from 'commander';
import { parseScope } from '../protocol/model-name.js';
import { oneLine, printError } from './output.js';

interface Overridden {
  readonly device: string;
  /** The topics of the stronger targets. */
  readonly by?: readonly string[];
}

export const allowOverridesOption = (): Option =>
  new Option('--allow-overrides', "succeed although a stronger target's settings apply to some devices");

/** Names them with the command that frees them, and sets the exit status. */
export function failOnOverrides(kind: 'model' | 'policy', devices: readonly Overridden[]): void {
  for (const topic of new Set(devices.flatMap(({ by = [] }) => by))) {
    const { target, name: model } = parseScope(topic);
    const [type, name] = target.split('/').slice(-2);
    const as = model === undefined ? '' : ` --as ${JSON.stringify(model)}`;
    const flag = type === 'devices' ? 'device' : 'group';
    const names = devices.filter(({ by }) => by?.includes(topic)).map(({ device }) => device);
    const remedy = `Free them with \`hexling ${kind} withdraw --${flag} ${name}${as}\`; this one then applies by itself.`;
    printError(oneLine(`The ${kind} of ${flag} ${name} overrides this one on: ${names.join(', ')}. ${remedy}`));
    process.exitCode = 1;
  }
}

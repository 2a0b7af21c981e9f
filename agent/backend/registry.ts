/** What is known of back ends without starting any: plugins/registry.json. A handshake has the last word. */
import { readFileSync } from 'node:fs';
import { OP_FORMS } from '../model/op-forms.js';
import { WEIGHT_TYPE_NAMES } from '../model/weight-types.js';
import { packagePath } from '../util/package-path.js';
import type { Capabilities, Support } from './backend.js';
import { CPU } from './names.js';
import { discoverPlugins } from './plugin/discovery.js';
import type { NpmRuntime } from './runtimes/npm-location.js';

export interface Registration extends Support, Pick<Capabilities, 'unit'> {
  /** A variable that stands in for the unit's device node, when it has this value or, without one, any. */
  readonly standIn?: { readonly variable: string; readonly value?: string };
  /** The layers of a written placement come here when they may not stay. */
  readonly takesDisplacedLayers?: boolean;
  /** `auto` neither times nor chooses it when its handshake says that it is emulated. */
  readonly needsHardware?: boolean;
  /** A back end that drives the same device. `auto` takes the faster of the two. */
  readonly rival?: string;
  /** What `hexling install` fetches for it. `auto` passes it over until then. */
  readonly runtime?: NpmRuntime;
}

const plugins = JSON.parse(readFileSync(packagePath('plugins/registry.json'), 'utf8'));

export const KNOWN_BACKENDS: ReadonlyMap<string, Registration> = new Map(
  Object.entries<Registration>({ [CPU]: { unit: 'cpu', returnsSide: true }, ...plugins }).map(([kind, entry]) => [
    kind,
    { ...entry, ops: entry.ops ?? OP_FORMS, weightTypes: entry.weightTypes ?? WEIGHT_TYPE_NAMES },
  ]),
);

/** The known back ends, installed or not, then any other plugins in the folders. */
export function backendKinds(folders?: readonly string[]): string[] {
  return [...new Set([...KNOWN_BACKENDS.keys(), ...discoverPlugins(folders).keys()])];
}

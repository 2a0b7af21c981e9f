/** What a result was measured with, closely enough to set it up again. */

import { basename, dirname, join } from 'node:path';
import { VARIANTS } from '../../backend/cpu/variants.js';
import { splitName } from '../../backend/names.js';
import { discoverPlugins } from '../../backend/plugin/discovery.js';
import { describeHardware, type Hardware } from '../../device/hardware.js';
import { listSystemFolder } from '../../device/system-file.js';
import type { BackendStatus } from '../../engine/types.js';
import { hashFile } from '../../model/hub/digest.js';
import type { Model } from '../../model/model.js';
import { type BuildInfo, buildInfo } from '../../util/build-info.js';
import { packagePath } from '../../util/package-path.js';
import { packageVersion } from '../../util/package-version.js';

interface Software extends BuildInfo {
  readonly hexling: string;
  readonly node: string;
  readonly v8: string;
}

/** SHA-256 by file name. */
type Hashes = Readonly<Record<string, string>>;

export interface Provenance {
  readonly date: string;
  readonly device: Hardware;
  readonly software: Software;
  readonly model: string;
  /** One per file. */
  readonly model_sha256: readonly string[];
  readonly binaries: Hashes;
}

function describeSoftware(): Software {
  return { hexling: packageVersion(), ...buildInfo(), node: process.versions.node, v8: process.versions.v8 };
}

async function hashAll(paths: Iterable<string>): Promise<Hashes> {
  const hashes: Record<string, string> = {};
  for (const path of new Set(paths)) hashes[basename(path)] = await hashFile(path, 'sha256');
  return hashes;
}

/** In the order of its parts. A hash says what the model is; its name does not. */
async function hashModel({ gguf }: Model): Promise<string[]> {
  return Object.values(await hashAll(gguf.parts));
}

/** The kernels, and each plugin in use with the libraries in its own folder, such as the DSP's. */
async function hashBinaries(backends: readonly BackendStatus[]): Promise<Hashes> {
  const paths = VARIANTS.map((variant) => packagePath(`dist/asm/kernels-${variant}.wasm`));
  for (const [kind, plugin] of discoverPlugins()) {
    if (!backends.some(({ name }) => splitName(name).kind === kind)) continue;
    const folder = join(dirname(plugin), kind);
    const libraries = (await listSystemFolder(folder)).filter((name) => name.endsWith('.so'));
    paths.push(plugin, ...libraries.map((name) => join(folder, name)));
  }
  return hashAll(paths);
}

export async function provenanceOf(
  model: Model,
  backends: readonly BackendStatus[],
  sysfsRoot?: string,
): Promise<Provenance> {
  return {
    date: new Date().toISOString(),
    device: await describeHardware(sysfsRoot),
    software: describeSoftware(),
    model: model.name,
    model_sha256: await hashModel(model),
    binaries: await hashBinaries(backends),
  };
}

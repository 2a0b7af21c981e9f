/** Where the QNN runtime is installed. */
import { join, resolve } from 'node:path';
import { HexlingError } from '../../errors.js';
import { sizeOf } from '../../model/disk.js';
import { stateFolder, statePath } from '../../store/state-folder.js';
import { VersionedFile } from '../../store/versioned-file.js';
import { ONNX_RUNTIME, PROVIDER, wheelsFor } from './pins.js';

export interface RuntimeFiles {
  readonly folder: string;
  readonly onnxRuntime: string;
  readonly provider: string;
  /** On x86-64 this is the emulator. */
  readonly backend: string;
  /** Reads compiled graphs. */
  readonly system: string;
}

export type Receipt = Readonly<Record<string, { readonly size: number; readonly sha256: string }>>;

/** Named after the versions, so that an upgrade of Hexling never loads the libraries of other pins. */
export function runtimeFolder(stateDir?: string, architecture: string = process.arch): string {
  const root = process.env.HEXLING_QNN_DIR || statePath(stateFolder(stateDir), 'runtimes');
  return resolve(root, `qnn-${PROVIDER}-${ONNX_RUNTIME}-${architecture}`);
}

/** The installed files by their paths in the folder. */
export function receiptIn(folder: string): VersionedFile<Receipt> {
  return new VersionedFile(join(folder, 'receipt.json'), 1, { parse: (value) => value as Receipt });
}

/** Checks that every file is there and has its size. */
export async function findRuntime(folder = runtimeFolder()): Promise<RuntimeFiles> {
  wheelsFor(process.arch);
  const missing = (what: string) => new HexlingError('unavailable', `${what}; run \`hexling install qnn\``);
  const receipt = await receiptIn(folder)
    .read()
    .catch(() => {
      throw missing(`the QNN runtime in ${folder} cannot be read`);
    });
  if (!receipt) throw missing(`the QNN runtime is not installed in ${folder}`);
  for (const [name, { size }] of Object.entries(receipt)) {
    if ((await sizeOf(join(folder, name))) !== size) throw missing(`${join(folder, name)} is missing or damaged`);
  }
  return {
    folder,
    onnxRuntime: join(folder, `onnxruntime/capi/libonnxruntime.so.${ONNX_RUNTIME}`),
    provider: join(folder, 'onnxruntime_qnn/libonnxruntime_providers_qnn.so'),
    backend: join(folder, 'onnxruntime_qnn/libQnnHtp.so'),
    system: join(folder, 'onnxruntime_qnn/libQnnSystem.so'),
  };
}

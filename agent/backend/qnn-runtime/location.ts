/** Where the QNN runtime is installed. */
import { join } from 'node:path';
import { folderOf, requireInstalled } from '../runtimes/receipt.js';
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

export function runtimeFolder(stateDir?: string, architecture: string = process.arch): string {
  return folderOf('qnn', `${PROVIDER}-${ONNX_RUNTIME}`, architecture, stateDir);
}

export async function findRuntime(folder = runtimeFolder()): Promise<RuntimeFiles> {
  wheelsFor(process.arch);
  await requireInstalled(folder, 'qnn', 'the QNN runtime');
  return {
    folder,
    onnxRuntime: join(folder, `onnxruntime/capi/libonnxruntime.so.${ONNX_RUNTIME}`),
    provider: join(folder, 'onnxruntime_qnn/libonnxruntime_providers_qnn.so'),
    backend: join(folder, 'onnxruntime_qnn/libQnnHtp.so'),
    system: join(folder, 'onnxruntime_qnn/libQnnSystem.so'),
  };
}

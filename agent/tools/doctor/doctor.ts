/** Examines the back ends and the machine. Whatever is wrong is a part of the report, not an error. */
import type { Finding } from '../../backend/finding.js';
import type { PluginOptions } from '../../backend/plugin/plugin-backend.js';
import { backendKinds } from '../../backend/registry.js';
import { findDeviceNodes } from '../../device/device-nodes.js';
import { findDspShell } from '../../device/dsp-shell.js';
import { describeHardware } from '../../device/hardware.js';
import { readMemoryRoom } from '../../device/memory.js';
import { findThermalZones, readThermalZones, type ThermalUnit } from '../../device/thermal.js';
import { defaultThreads } from '../../device/threads.js';
import { HexlingError } from '../../errors.js';
import { type BackendReport, examineBackend } from './backends.js';
import { deviceNodeFindings, memoryFinding, shellFinding, thermalFindings, threadsFinding } from './machine.js';

export interface DoctorOptions {
  /** All by default. */
  readonly backends?: readonly string[];
  readonly sysfsRoot?: string;
  readonly plugins?: PluginOptions;
  /** Called before each back end, which may take minutes if it has kernels to compile. */
  readonly onBackend?: (name: string) => unknown;
}

/** Its keys are published as they are. */
export interface DoctorReport {
  readonly backends: readonly BackendReport[];
  readonly findings: readonly Finding[];
  readonly thermal_zones: readonly { type: string; unit: ThermalUnit; celsius: number }[];
}

export async function examine({ sysfsRoot = '/sys', plugins, ...options }: DoctorOptions = {}): Promise<DoctorReport> {
  const kinds = backendKinds(plugins?.folders);
  const unknown = options.backends?.find((name) => !kinds.includes(name));
  if (unknown !== undefined) {
    throw new HexlingError('usage', `there is no back end ${unknown}; give one of ${kinds.join(', ')}`);
  }
  // First, as the self-tests take memory and make heat.
  const threads = await defaultThreads();
  const readings = await readThermalZones(await findThermalZones(sysfsRoot));
  const nodes = await findDeviceNodes(process.env.HEXLING_DEV_ROOT || undefined);
  const { board } = await describeHardware(sysfsRoot);
  const findings = [
    memoryFinding(await readMemoryRoom()),
    threadsFinding(threads),
    ...deviceNodeFindings(nodes),
    ...(nodes.some(({ purpose }) => purpose === 'NPU') ? [shellFinding(await findDspShell(board), board)] : []),
    ...thermalFindings(readings, sysfsRoot),
  ];
  const backends: BackendReport[] = [];
  for (const name of new Set(options.backends ?? kinds)) {
    await options.onBackend?.(name);
    backends.push(await examineBackend(name, threads, plugins));
  }
  return { backends, findings, thermal_zones: readings.map(({ type, unit, celsius }) => ({ type, unit, celsius })) };
}

// The back end `faulty`: a real plugin process that gives the CPU's exact results until it is told to go wrong.
import { readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import type { Capabilities } from '../../agent/backend/backend.js';
import type { Finding } from '../../agent/backend/finding.js';
import type { PluginOptions } from '../../agent/backend/plugin/plugin-backend.js';
import { packagePath } from '../../agent/util/package-path.js';
import { scratchFolder } from './cli.js';

export const FAULTY_FOLDER = packagePath('test/support/plugins');

export interface FaultySettings {
  /** A key of FAULTS in plugins/faulty.mjs. */
  fault?: string;
  /** A call such as `run` (the default) or `save`; or `self-test run` or `trial run`, as those calls count apart. */
  during?: string;
  /** From which such call on, in each process. */
  at?: number;
  /** How often, across restarts. Once by default. */
  times?: number;
  /** The session that goes wrong; 0 by default. */
  session?: number;
  slowMs?: number;
  /** Read at each start: `{version, wrongAbove: {rows, columns}}`, the sizes of matrix past which results are wrong. */
  driverFile?: string;
  capabilities?: Partial<Capabilities>;
  findings?: Finding[];
}

/** For the command line. */
export function faultyEnvironment(settings: FaultySettings = {}): Record<string, string> {
  const log = join(scratchFolder(), 'faults');
  return { HEXLING_PLUGIN_DIR: FAULTY_FOLDER, FAULTY: JSON.stringify({ ...settings, log }) };
}

export function faultyPlugin(settings: FaultySettings = {}): PluginOptions {
  return { folders: [FAULTY_FOLDER], env: faultyEnvironment(settings) };
}

/** The process of each fault so far. */
export function faultedProcesses({ env }: PluginOptions): number[] {
  return readFileSync(JSON.parse(env?.FAULTY ?? '').log, 'utf8')
    .trim()
    .split('\n')
    .map(Number);
}

/** The layers that have been compared with the CPU since the last call. */
export function takeTrials({ env }: PluginOptions): string[] {
  const path = `${JSON.parse(env?.FAULTY ?? '').log}.trials`;
  const names = readFileSync(path, { encoding: 'utf8', flag: 'a+' }).split('\n').slice(0, -1);
  rmSync(path);
  return names;
}

/** A zombie that nobody has reaped yet counts as gone. */
export function isRunning(pid: number): boolean {
  try {
    return !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, 'utf8'));
  } catch {
    return false;
  }
}

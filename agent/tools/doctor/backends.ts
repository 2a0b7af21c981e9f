/** What `doctor` says of one back end: it is started, asked what it finds, opened and self-tested. */
import type { Backend, Capabilities, SessionOptions } from '../../backend/backend.js';
import { CpuBackend } from '../../backend/cpu/cpu-backend.js';
import { BackendFault } from '../../backend/fault.js';
import type { Finding } from '../../backend/finding.js';
import { CPU } from '../../backend/names.js';
import { PluginBackend, type PluginCapabilities, type PluginOptions } from '../../backend/plugin/plugin-backend.js';
import { selfTest, selfTestCpu } from '../../backend/self-test.js';
import { messageOf } from '../../errors.js';

/** Its keys are published as they are. */
export interface BackendReport {
  readonly name: string;
  readonly available: boolean;
  /** Why not, with the remedy; or what was verified. */
  readonly reason: string;
  readonly findings: readonly Finding[];
  /** The rest is known once it has opened. */
  readonly device?: string;
  readonly emulated?: boolean;
  readonly weight_types?: readonly string[];
  readonly memory_bytes?: number;
  readonly binary_hash?: string;
  readonly facts?: Readonly<Record<string, number>>;
}

function describe(capabilities: Capabilities & Partial<PluginCapabilities>): Partial<BackendReport> {
  const { device, emulated, weightTypes, memoryBytes, binaryHash, facts } = capabilities;
  return { device, emulated, weight_types: weightTypes, memory_bytes: memoryBytes, binary_hash: binaryHash, facts };
}

export async function examineBackend(name: string, threads: number, plugins?: PluginOptions): Promise<BackendReport> {
  const session: SessionOptions = { context: 32, slots: 1, maxRows: 32, maxOutputs: 32, threads, activations: 'int8' };
  const plugin = name === CPU ? undefined : new PluginBackend(name, plugins);
  const backend: Backend = plugin ?? new CpuBackend();
  let findings: Finding[] = [];
  let known: Partial<BackendReport> = {};
  try {
    findings = (await plugin?.diagnose()) ?? [];
    const capabilities = await backend.open(session);
    known = describe(capabilities);
    const { layers, error } = await (plugin ? selfTest : selfTestCpu)(backend, capabilities, session);
    const oracle = plugin ? 'the CPU' : 'plain arithmetic';
    const reason = `passed its self-test: ${layers} layers within ${(100 * error).toFixed(1)}% of ${oracle}`;
    return {
      name,
      available: true,
      reason: capabilities.emulated ? `emulated; ${reason}` : reason,
      ...known,
      findings,
    };
  } catch (error) {
    const reason = error instanceof BackendFault ? error.detail : messageOf(error);
    return { name, available: false, reason, ...known, findings };
  } finally {
    await backend.close();
  }
}

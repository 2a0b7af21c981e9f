// The htp plugin on the emulator, with the emulator's own log of what reached FastRPC and the firmware.
import { cpSync, existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import type { RunRequest, SessionOptions } from '../../../agent/backend/backend.js';
import { PluginBackend, type PluginOptions } from '../../../agent/backend/plugin/plugin-backend.js';
import type { Model } from '../../../agent/model/model.js';
import { packagePath } from '../../../agent/util/package-path.js';
import { OPTIONAL } from '../../backend/op-cases.js';
import { scratchFolder } from '../../support/cli.js';
import { tool } from '../../support/requirements.js';

const INSTALL = 'apt install make gcc clang-19 lld-19 llvm-19 qemu-user, then npm run build';

export const canEmulate = ['make', 'cc', 'clang-19', 'ld.lld-19', 'llvm-objdump-19', 'qemu-hexagon'].every((name) =>
  tool(name, INSTALL),
);

/** One worker unless a test is about more: qemu needs twice the CPU time once it has threads. */
export const EMULATOR = { HEXLING_HTP_EMULATOR: '1', HEXLING_HTP_EMULATOR_UNITS: '1' };
export const SOURCES = packagePath('plugins/htp');
export const LIBRARY_FILE = 'htp/libhexling_htp_skel.so';
export const SESSION: SessionOptions = {
  context: 64,
  slots: 2,
  maxRows: 16,
  maxOutputs: 16,
  threads: 1,
  activations: 'int8',
};

/** A plugin folder that a test may damage. */
export function copyOfPlugin(): string {
  const folder = scratchFolder();
  for (const name of ['hexling-htp', 'htp']) {
    cpSync(packagePath(`dist/plugins/${name}`), join(folder, name), { recursive: true });
  }
  return folder;
}

/** Rows of slot 0 through all of a model, returning the last. */
export function wholeModel({ layers }: Model, position: number, count = 1): RunRequest {
  const positions = Int32Array.from({ length: count }, (_, row) => position + row);
  return {
    first: 0,
    last: layers.length - 1,
    slots: new Int32Array(count),
    positions,
    tokens: positions.map((each) => (each * 37 + 5) % 256),
    input: new Float32Array(0),
    outputs: Int32Array.of(count - 1),
  };
}

export class EmulatedBoard {
  readonly env: Record<string, string>;
  private readonly logFile = join(scratchFolder(), 'log');
  private readonly faultFile = `${this.logFile}.fault`;

  constructor(settings: Record<string, string> = {}) {
    const files = { HEXLING_HTP_EMULATOR_LOG: this.logFile, HEXLING_HTP_EMULATOR_FAULT_FILE: this.faultFile };
    this.env = { ...EMULATOR, ...files, ...settings };
  }

  /** The rest of each line that starts with this word. */
  log(word: string): string[] {
    const lines = existsSync(this.logFile) ? readFileSync(this.logFile, 'utf8').split('\n') : [];
    return lines.filter((line) => line.startsWith(`${word} `)).map((line) => line.slice(word.length + 1));
  }

  inject(fault: string): void {
    writeFileSync(this.faultFile, `${fault}\n`);
  }

  /** Not yet open; closed after the test. */
  backend(name = 'htp', options: PluginOptions = {}): PluginBackend {
    const backend = new PluginBackend(name, { ...options, env: this.env });
    onTestFinished(async () => {
      await backend.close();
      expect(this.log('misuse:')).toEqual([]);
    });
    return backend;
  }

  async load({ layers }: Model, session: Partial<SessionOptions> = {}) {
    const backend = this.backend();
    const capabilities = await backend.open({ ...SESSION, ...session });
    for (const layer of layers) await backend.load(layer);
    return { backend, capabilities };
  }
}

/** The op suite's cases that `htp` declines. */
export const HTP_SKIPS = [
  ...OPTIONAL,
  /^(embed|matmul) (?!Q\d)/,
  /^embed: by position/,
  /^norm: (layer|rms, .* bias)/,
  /^layer: a layer norm/,
  /^int8 |(cross|unmasked) attention/,
];

// Our kernels alone lose their bounds checks. V8's flags hold for the whole process, so each V8 must show it.
import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { describe, expect, it } from 'vitest';
import { packagePath } from '../../../agent/util/package-path.js';
import { CLI, scratchFolder } from '../../support/cli.js';
import { arm64Node, nodeRelease } from '../../support/runtimes.js';

/** A load, a store and a recursion, in each of five modules. */
const OTHERS_CHECKED = 'RuntimeError,RuntimeError,RangeError\n'.repeat(5);

function overstepOn([command, ...args], env = {}) {
  const script = packagePath('test/backend/cpu/stray-access.mjs');
  const { stdout, signal } = spawnSync(command, [...args, script], { encoding: 'utf8', cwd: scratchFolder(), env });
  return { stdout, signal };
}

describe('kernels without bounds checks', () => {
  for (const [name, runtime] of [
    ['this Node', [process.execPath]],
    ...[22, 24, 26].map((major) => [`Node ${major}`, nodeRelease(major)]),
    ['arm64', arm64Node('cortex-a76')],
  ]) {
    it.skipIf(!runtime)(`leave every other module its checks on ${name}`, () => {
      expect(overstepOn(runtime)).toEqual({ stdout: OTHERS_CHECKED, signal: 'SIGSEGV' });
    });
  }

  it.each([
    [['-r', 'node:os'], {}],
    [['--import=node:os'], {}],
    [[], { NODE_OPTIONS: '--require node:os' }],
  ])('are not used when other code runs first: %j %j', (options, env) => {
    const stdout = `${OTHERS_CHECKED}kernel: RuntimeError\n`;
    expect(overstepOn([process.execPath, ...options], env)).toEqual({ stdout, signal: null });
  });

  it('are compiled before any other code of the command runs', () => {
    expect(readFileSync(CLI, 'utf8').match(/^import .*/m)[0]).toContain('/unchecked-kernels.js');
  });
});

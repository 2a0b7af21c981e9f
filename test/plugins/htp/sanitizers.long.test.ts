// The op suite once more, with the host side and the stand-in library under AddressSanitizer and UBSan.
import { execFileSync } from 'node:child_process';
import { afterAll, beforeAll, describe, expect } from 'vitest';
import { PluginBackend } from '../../../agent/backend/plugin/plugin-backend.js';
import { describeBackend } from '../../backend/op-suite.js';
import { scratchFolder } from '../../support/cli.js';
import { canEmulate, EMULATOR, HTP_SKIPS, SOURCES } from './emulated-board.js';

describe.skipIf(!canEmulate)('under the sanitizers', () => {
  const out = scratchFolder();
  const backends: PluginBackend[] = [];

  beforeAll(() => {
    const flags = 'CFLAGS=-O1 -g -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all';
    execFileSync('make', ['-s', '-C', SOURCES, `OUT=${out}`, flags]);
  });

  afterAll(() => expect(backends.map(({ output }) => output).join('')).toBe(''));

  describeBackend(
    'htp',
    () => {
      backends.push(new PluginBackend('htp', { folders: [out], env: EMULATOR }));
      return backends[backends.length - 1];
    },
    { skips: HTP_SKIPS },
  );
});

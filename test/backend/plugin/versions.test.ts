import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { encodeFrame } from '../../../agent/backend/plugin/frames.js';
import { ERROR } from '../../../agent/backend/plugin/messages.js';
import { PluginBackend } from '../../../agent/backend/plugin/plugin-backend.js';
import { packagePath } from '../../../agent/util/package-path.js';
import { scratchFolder } from '../../support/cli.js';

/** As the protocol asks: it answers `error` under its own version, and exits. */
function pluginOfVersion(version: number): PluginBackend {
  const frame = encodeFrame(ERROR.type, 1, ERROR.payload, 'another protocol');
  frame.writeUInt16LE(version, 4);
  const executable = join(scratchFolder(), 'hexling-other');
  writeFileSync(`${executable}.reply`, frame);
  writeFileSync(executable, '#!/bin/sh\nhead -c 16 <&3 >/dev/null\ncat "$0.reply" >&3\n', { mode: 0o755 });
  const plugin = new PluginBackend('other', { executable });
  onTestFinished(() => plugin.close());
  return plugin;
}

test('a version 1 plugin is refused with a pointer to its upgrade step', async () => {
  await expect(pluginOfVersion(1).diagnose()).rejects.toMatchObject({
    kind: 'version',
    message: expect.stringMatching(/^other speaks protocol 1 and the agent 2; .*"Plugins" in Hexling's CHANGELOG\.md$/),
  });
  expect(readFileSync(packagePath('CHANGELOG.md'), 'utf8')).toMatch(/^## Plugins\n[^#]*version 2\.[^#]*\*\*Upgrade/m);
});

test('a plugin that is newer than the agent is not told to upgrade', async () => {
  await expect(pluginOfVersion(3).diagnose()).rejects.toThrow(/protocol 3 .* built for this agent$/);
});

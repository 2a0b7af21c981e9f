// What FastRPC's own packages leave on a board.
import { execFileSync } from 'node:child_process';
import { chmodSync, cpSync, readFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { expect, test } from 'vitest';
import { DSP_SHELL, findDspShell } from '../../agent/device/dsp-shell.js';
import { packagePath } from '../../agent/util/package-path.js';
import { fileTree } from '../support/file-tree.js';

/** As a user other than root, who may open anything. */
function nodesWith(modes: Record<string, number>) {
  const root = fileTree({
    'package.json': '{"type": "module"}',
    ...Object.fromEntries(Object.keys(modes).map((name) => [name, ''])),
  });
  cpSync(packagePath('dist/agent/device'), join(root, 'code'), { recursive: true });
  for (const [name, mode] of Object.entries({ ...modes, '.': 0o755 })) chmodSync(join(root, name), mode);
  const script = `const { findDeviceNodes } = await import('./code/device-nodes.js');
    if (process.getuid() === 0) process.setuid(65534);
    console.log(JSON.stringify(await findDeviceNodes('.')));`;
  const nodes = JSON.parse(`${execFileSync(process.execPath, ['--input-type=module', '-e', script], { cwd: root })}`);
  return Object.fromEntries(nodes.map(({ path, usable }) => [basename(path), usable]));
}

test('an NPU needs one of its two nodes, and only to read it', () => {
  const closed = { 'fastrpc-cdsp': 0, 'fastrpc-cdsp-secure': 0 };
  expect(nodesWith({ ...closed, 'fastrpc-cdsp': 0o444, 'dma_heap/system': 0o444, 'kgsl-3d0': 0o444 })).toEqual({
    'fastrpc-cdsp': true,
    system: true,
    'kgsl-3d0': false,
  });
  expect(nodesWith({ ...closed, 'fastrpc-cdsp-secure': 0o444 })).toEqual({ 'fastrpc-cdsp-secure': true });
  expect(nodesWith(closed)).toEqual({ 'fastrpc-cdsp': false });
});

test('our udev rule leaves the secure nodes closed', () => {
  const pattern = /KERNEL=="(fastrpc.*?)"/.exec(readFileSync(packagePath('systemd/60-hexling.rules'), 'utf8'))?.[1];
  const opens = (node: string) => new RegExp(`^(${pattern?.replaceAll('*', '.*')})$`).test(`fastrpc-${node}`);
  expect(['cdsp', 'cdsp1', 'cdsp-secure', 'cdsp1-secure'].filter(opens)).toEqual(['cdsp', 'cdsp1']);
});

test("the DSP's shell is found where the board's exact name leads, or in the usual folders", async () => {
  const board = 'Qualcomm Technologies, Inc. Robotics RB3gen2';
  const shell = `usr/share/qcom/qcm6490/RB3gen2/dsp/cdsp/${DSP_SHELL}`;
  const settings = `machines:\n  ${board}:\n    DSP_LIBRARY_PATH: qcm6490/RB3gen2/dsp\n`;
  const root = fileTree({ 'usr/share/qcom/conf.d/a.yaml': settings, 'usr/share/qcom/conf.d/b.yaml': '{', [shell]: '' });
  expect(await findDspShell(board, root)).toBe(join(root, shell));
  expect(await findDspShell(`${board} (rev 2)`, root)).toBeUndefined();
  expect(await findDspShell(null, fileTree({ [`usr/lib/dsp/${DSP_SHELL}`]: '' }))).toBeDefined();
});

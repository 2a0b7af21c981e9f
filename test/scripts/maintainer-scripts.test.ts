// The .deb's scripts in a scratch root. systemctl is the real one for files, and only noted where it would need systemd.
import { execFileSync } from 'node:child_process';
import { chmodSync, existsSync, lstatSync, mkdirSync, readFileSync, symlinkSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { packagePath } from '../../agent/util/package-path.js';
import { fileTree } from '../support/file-tree.js';
import { tool } from '../support/requirements.js';

const SYSTEMCTL = tool('systemctl', 'apt install systemd');
const INVOKE = tool('deb-systemd-invoke', 'apt install init-system-helpers');
const IS_RUNNING = '[ -z "$DPKG_ROOT" ] && [ -d /run/systemd/system ]';
const source = (path: string) => readFileSync(packagePath(path), 'utf8');

function machine({ preset = '', policy = 0, masked = false } = {}) {
  const programs = {
    'bin/systemctl': `case $1 in --root=*) exec ${SYSTEMCTL} "$@" ;; esac; echo "$*" >>"$DPKG_ROOT/calls"`,
    'bin/udevadm': '',
    'bin/systemd-sysusers': '',
    'usr/sbin/policy-rc.d': `exit ${policy}`,
  };
  const root = fileTree({
    ...Object.fromEntries(Object.entries(programs).map(([path, body]) => [path, `#!/bin/sh\n${body}`])),
    'usr/lib/systemd/system/hexling.service': source('systemd/hexling.service'),
    'etc/systemd/system-preset/10-site.preset': preset,
    'etc/hexling/mqtt-password': 'secret',
    calls: '',
  });
  for (const path of Object.keys(programs)) chmodSync(join(root, path), 0o755);
  mkdirSync(join(root, 'etc/systemd/system'));
  if (masked) symlinkSync('/dev/null', join(root, 'etc/systemd/system/hexling.service'));
  const env = { DPKG_ROOT: root, PATH: `${root}/bin${delimiter}${process.env.PATH}` };
  return {
    run(name: string, ...args: string[]) {
      const script = source(`scripts/packaging/debian/${name}`).replace(IS_RUNNING, 'true');
      execFileSync('sh', ['-c', script, name, ...args], { env, stdio: 'pipe' });
    },
    has: (path: string) => existsSync(join(root, path)),
    isEnabled() {
      const wants = join(root, 'etc/systemd/system/multi-user.target.wants');
      return existsSync(wants) && lstatSync(join(wants, 'hexling.service')).isSymbolicLink();
    },
    calls: () => readFileSync(join(root, 'calls'), 'utf8').match(/(restart|stop)(?= hexling)/g) ?? [],
  };
}

describe.skipIf(!SYSTEMCTL || !INVOKE)("the .deb's scripts", () => {
  it.each([
    ['nothing is set', {}, true, ['restart', 'stop']],
    ['a preset disables the service', { preset: 'disable hexling.service' }, false, ['restart', 'stop']],
    ['the service is masked', { masked: true }, false, ['stop']],
    ['policy-rc.d forbids everything', { policy: 101 }, true, []],
  ])('install and remove it where %s', (_, settings, enabled, calls) => {
    const board = machine(settings);
    board.run('postinst', 'configure', '');
    expect(board.isEnabled()).toBe(enabled);
    board.run('prerm', 'remove');
    expect(board.calls()).toEqual(calls);
  });

  it("keep the board's password until a purge", () => {
    const board = machine();
    board.run('postrm', 'remove');
    expect(board.has('etc/hexling/mqtt-password')).toBe(true);
    board.run('postrm', 'purge');
    expect(board.has('etc/hexling/mqtt-password')).toBe(false);
  });

  it('leave a disabled service so at an upgrade, and a running one up until the restart', () => {
    const board = machine();
    board.run('prerm', 'upgrade', '0.2.0');
    board.run('postinst', 'configure', '0.1.0');
    expect([board.isEnabled(), board.calls()]).toEqual([false, ['restart']]);
  });
});

import { execFileSync, spawnSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { loadConfig } from '../../agent/service/config/load.js';
import { packagePath } from '../../agent/util/package-path.js';
import { CLI, scratchFolder, startCli } from '../support/cli.js';
import { generateModel } from '../support/generated-model.js';
import { until } from '../support/observer.js';
import { tool } from '../support/requirements.js';

const ANALYZE = tool('systemd-analyze', 'apt install systemd');
const STRACE = tool('strace', 'apt install strace');
const UNIT = packagePath('systemd/hexling.service');
const unit = readFileSync(UNIT, 'utf8');
const analyze = (...args: string[]) => spawnSync(ANALYZE as string, args, { encoding: 'utf8' });

function callsOf(name: string): string[] {
  if (!name.startsWith('@')) return [name];
  const [, ...members] = analyze('syscall-filter', name).stdout.match(/^\s*[@\w-]+$/gm) ?? [];
  return members.flatMap((member) => callsOf(member.trim()));
}

describe.skipIf(!ANALYZE)('the unit', () => {
  it('passes verification without a remark', () => {
    const copy = join(scratchFolder(), 'hexling.service');
    writeFileSync(copy, unit.replaceAll('/usr/bin/hexling', CLI));
    expect(analyze('verify', '--recursive-errors=no', copy)).toMatchObject({ status: 0, stdout: '', stderr: '' });
  });

  it('has an exposure of 2.5 at most', () => {
    const { stdout } = analyze('security', '--offline=true', UNIT);
    expect(Number(/Overall exposure level for hexling.service: ([\d.]+)/.exec(stdout)?.[1])).toBeLessThanOrEqual(2.5);
  });

  it.skipIf(!STRACE)('allows every system call that an answer makes', async () => {
    const allowed = new Set<string>();
    for (const [, denies, names] of unit.matchAll(/^SystemCallFilter=(~?)(.*)/gm)) {
      for (const call of names.split(' ').flatMap(callsOf)) denies ? allowed.delete(call) : allowed.add(call);
    }
    const trace = join(scratchFolder(), 'trace');
    const model = await generateModel({ family: 'llama', type: 'Q8_0' });
    const generate = ['generate', '--model', model, '--prompt', 'Hi', '--max-tokens', '2', '--placement', 'cpu'];
    execFileSync(STRACE as string, ['-f', '-o', trace, process.execPath, CLI, ...generate], { stdio: 'ignore' });
    const made = new Set([...readFileSync(trace, 'utf8').matchAll(/^\d+ +(\w+)\(/gm)].map(([, call]) => call));
    expect(made).toContain('mprotect');
    expect([...made].filter((call) => !allowed.has(call))).toEqual([]);
  });
});

it('the example configuration is valid as shipped, and with every setting switched on', async () => {
  const example = packagePath('systemd/hexling.yaml');
  expect(await loadConfig({ file: example, env: {} })).toEqual(await loadConfig({ env: {} }));
  const file = join(scratchFolder(), 'hexling.yaml');
  writeFileSync(file, readFileSync(example, 'utf8').replace(/^#(?! \S)/gm, ''));
  expect(await loadConfig({ file, env: {} })).toMatchObject({ groups: ['lab'], mqtt: { username: 'board-1' } });
});

it('the service opens a broker only if its configuration asks, and a terminal as ever', async () => {
  const env = Object.fromEntries([...unit.matchAll(/^Environment=(\w+)=(.*)/gm)].map((match) => match.slice(1)));
  // As on a board that was upgraded, and has kept the example of its first release.
  const file = join(scratchFolder(), 'hexling.yaml');
  writeFileSync(file, '# Without a broker, the agent starts one on 127.0.0.1:1883.\n');
  expect((await loadConfig({ file, env: {} })).mqtt.embedded_port).toBe(1883);

  const model = await generateModel({ family: 'llama', type: 'Q8_0' });
  const logOf = async () => {
    const serve = startCli(['serve', '--config', file, '--model', model, '--placement', 'cpu', '--threads', '1'], {
      env,
    });
    await until(() => serve.output.stderr.includes('"Ready"') || serve.child.exitCode !== null);
    serve.child.kill();
    expect(await serve.exited).toMatchObject({ status: 0 });
    return serve.output.stderr;
  };
  const unasked = await logOf();
  expect(unasked).toContain('MQTT is off');
  expect(unasked).not.toMatch(/Started a broker|onnect/);
  writeFileSync(file, 'mqtt: {embedded_port: 0}');
  expect(await logOf()).toContain('Started a broker');
});

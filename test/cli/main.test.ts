import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { describe, expect, it } from 'vitest';
import { decimal, wholeNumber } from '../../agent/cli/options.js';
import { formatTable, terminalSafe } from '../../agent/cli/output.js';
import { packageVersion } from '../../agent/util/package-version.js';
import { CLI, runCli, startCli } from '../support/cli.js';

describe('the command line', () => {
  it('prints its version', async () => {
    expect(await runCli(['--version'])).toEqual({ status: 0, stdout: `${packageVersion()}\n`, stderr: '' });
  });

  it.each([
    [['srve'], /unknown command 'srve'.*Did you mean serve/],
    [['serve', '--threads', '2x'], /--threads.*Give a whole number from 1 to 256/],
    [['serve', '--placement', 'cpu:9-'], /--placement/],
    [['serve', '--device-id', 'a/b'], /device_id must be/],
    [['ask', 'x', '--device', 'a', '--group', 'b'], /cannot be used with/],
  ])('answers %j with one line and status 2', async (args, message) => {
    const { status, stdout, stderr } = await runCli(args);
    expect([status, stdout, stderr]).toEqual([2, '', expect.stringMatching(/^hexling: .*\n$/)]);
    expect(stderr).toMatch(message);
  });

  it.runIf(process.platform === 'linux')("takes an address's secrets out of the process list", async () => {
    // It waits for its prompt on stdin, so it connects to nothing.
    const { child } = startCli(['ask', '-', '--broker=wss://ops:hunter2@broker.invalid:8884/mqtt?token=abc']);
    const listed = () => readFileSync(`/proc/${child.pid}/cmdline`, 'utf8').replace(/\0+$/, '');
    await expect.poll(listed, { timeout: 30_000 }).toBe('hexling ask - --broker=wss://broker.invalid:8884');
    child.kill('SIGKILL');
  });

  it.runIf(process.platform === 'linux')('refuses an argument in Latin-1, and takes a real U+FFFD', () => {
    const run = (bytes: string) =>
      spawnSync('sh', ['-c', `"$0" "$1" --version "$(printf '${bytes}')" ''`, process.execPath, CLI]);
    const { status, stderr } = run('caf\\351');
    expect([status, `${stderr}`]).toEqual([2, expect.stringContaining('Argument 2 is not UTF-8')]);
    expect(run('caf\\357\\277\\275').status).toBe(0);
  });

  it('ends quietly when its reader has left', async () => {
    const { child, exited } = startCli(['serve', '--check']);
    child.stdout.destroy();
    expect(await exited).toMatchObject({ status: 0, stderr: '' });
  });
});

it('takes only what is wholly a number', () => {
  expect([wholeNumber()(' 12 '), decimal()('.5'), decimal()('1e2')]).toEqual([12, 0.5, 100]);
  for (const text of ['', '1.5', '0x10', '-1', '1,000']) expect(() => wholeNumber()(text)).toThrow(/whole number/);
  for (const text of ['', 'NaN', 'Infinity', '0,5']) expect(() => decimal()(text)).toThrow(/a number/);
});

it('keeps text from driving the terminal or breaking a table', () => {
  expect(terminalSafe('é\t😀\r\n\x1b[2J\x9b\u202e')).toBe('é\t😀\n\\u001b[2J\\u009b\\u202e');
  const rows = [
    ['name', 'n'],
    ['a\nb', 100],
  ];
  expect(formatTable(rows, [1])).toBe('name    n\na b   100');
});

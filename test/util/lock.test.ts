import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { pathToFileURL } from 'node:url';
import { expect, it, onTestFinished } from 'vitest';
import { tryLock } from '../../agent/util/lock.js';
import { packagePath } from '../../agent/util/package-path.js';
import { scratchFolder } from '../support/cli.js';

it('keeps other processes out until its holder is killed', async () => {
  const path = scratchFolder();
  const script = `const { tryLock } = await import('${pathToFileURL(packagePath('dist/agent/util/lock.js'))}');
    console.log(typeof (await tryLock(process.argv[1])));
    process.stdin.resume();`;
  const holder = spawn(process.execPath, ['--input-type=module', '-e', script, path]);
  onTestFinished(() => void holder.kill());
  expect(String(await once(holder.stdout, 'data'))).toBe('function\n');
  expect(await tryLock(path)).toBeUndefined();
  holder.kill('SIGKILL');
  await once(holder, 'close');
  const unlock = await tryLock(path);
  expect(unlock).toBeTypeOf('function');
  unlock();
});

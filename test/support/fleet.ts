// Real agents as processes, an operator with a root key, and releases to send them.
import { execFileSync } from 'node:child_process';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { onTestFinished } from 'vitest';
import { ROLES } from '../../agent/protocol/trust-list.js';
import { packagePath } from '../../agent/util/package-path.js';
import { CLI, type RunningCli, runCli, scratchFolder, startCli } from './cli.js';
import type { Observer } from './observer.js';
import { until } from './observer.js';
import { QUICK_UPDATES, testKey, tinyModel } from './updates.js';

export function fileOf(content: unknown, name = 'file.json'): string {
  const path = join(scratchFolder(), name);
  writeFileSync(path, typeof content === 'string' ? content : JSON.stringify(content));
  return path;
}

/**
 * An archive whose program runs `prelude` and then this checkout's agent, which takes itself for `version`.
 * `--version` never runs the prelude, so that a release can pass its first check and fail later.
 */
export function tinyRelease(version: string, prelude = '', arch: string = process.arch): string {
  const folder = scratchFolder();
  const main = `
    import fs from 'node:fs';
    import { syncBuiltinESMExports } from 'node:module';
    const read = fs.readFileSync;
    fs.readFileSync = (path, ...rest) => read(path === ${JSON.stringify(packagePath('package.json'))} ? new URL('../../../package.json', import.meta.url) : path, ...rest);
    syncBuiltinESMExports();
    if (process.argv[2] === 'serve') { ${prelude} }
    await import(${JSON.stringify(pathToFileURL(CLI).href)});`;
  const files = {
    'package.json': JSON.stringify({ name: 'hexling', version, type: 'module' }),
    'dist/agent/cli/main.js': main,
    [`dist/plugins-${arch}/.keep`]: '',
    'node_modules/.keep': '',
  };
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, 'release', path)), { recursive: true });
    writeFileSync(join(folder, 'release', path), text);
  }
  execFileSync('tar', ['-czf', 'release.tar.gz', 'release'], { cwd: folder });
  return join(folder, 'release.tar.gz');
}

/** `rollout`'s options for a test. */
export const BRISK = ['--soak-seconds', '0.3', '--grace', '60', '--max-slowdown', '100'];

export async function operatorOf({ url, root, observer }: { url: string; root: string; observer: Observer }) {
  const [rootKey, keys, model] = await Promise.all([testKey(), testKey(), tinyModel(1)]);
  const where = ['--broker', url, '--topic-root', root];
  const signed = [...where, '--key', keys.private_key];

  /** With the JSON that it printed, if any. */
  async function hexling(args: string[], options = signed) {
    const result = await runCli([...args, ...options, '--json']);
    return { ...result, json: result.stdout ? JSON.parse(result.stdout) : undefined };
  }

  const trust = (
    version: number,
    entries = [{ file: keys.public_key, roles: [...ROLES] as string[] }],
    key = rootKey,
  ) => hexling(['trust', 'push', fileOf({ version, keys: entries }), '--key', key.private_key], where);

  const settingsOf = (id: string, config: object = {}) => ({
    broker: url,
    topic_root: root,
    device_id: id,
    state_dir: scratchFolder(),
    sysfs_root: scratchFolder(),
    model: model.path,
    placement: 'cpu',
    threads: 1,
    root_key_file: rootKey.public_key,
    mqtt: { reconnect_max_seconds: 0.2 },
    updates: QUICK_UPDATES,
    ...config,
  });

  /** A `hexling serve` that is started again whenever it ends, as under a service manager. */
  function board(id: string, config: object = {}, env = {}) {
    const settings = settingsOf(id, config);
    const file = fileOf(settings);
    const topic = `${root}/devices/${id}`;
    const folder = join(settings.state_dir, 'devices', id);
    let [serve, isOn, log] = [undefined as RunningCli | undefined, false, ''];
    const self = {
      id,
      topic,
      folder,
      settings,
      statuses: [] as (number | null)[],
      log: () => log + serve?.output.stderr,
      pid: () => serve?.child.pid as number,
      reported: () => observer.on(`${topic}/reported`).at(-1),
      status: () => observer.on(`${topic}/status`).at(-1),
      record: (name: string) => JSON.parse(readFileSync(join(folder, name), 'utf8')).data,
      /** Waits until it is ready, and its latest report matches. */
      reaches: (matches: (reported) => unknown = () => true) =>
        until(() => self.status()?.state === 'ready' && self.reported() && matches(self.reported()) && self.reported()),
      async on() {
        for (isOn = true; isOn; log += serve.output.stderr) {
          serve = startCli(['serve', '--config', file], { env });
          self.statuses.push((await serve.exited).status);
        }
      },
      async kill(signal: NodeJS.Signals = 'SIGKILL') {
        serve?.child.kill(signal);
        await serve?.exited;
      },
      async off(signal: NodeJS.Signals = 'SIGTERM') {
        isOn = false;
        await self.kill(signal);
      },
    };
    onTestFinished(({ task }) => {
      if (task.result?.state === 'fail') console.log(id, self.log().slice(-800));
      return self.off('SIGKILL');
    });
    void self.on();
    return self;
  }

  return { rootKey, keys, model, where, signed, hexling, trust, settingsOf, board };
}

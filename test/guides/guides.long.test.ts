// Follows the guides in order, as a newcomer would: a fresh clone of the last commit, its package, a real Mosquitto and
// real models. machines.sh stands in for ssh and systemd. Only the broker's name, ports and the architecture are changed.
import { execFileSync, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { delimiter, join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { packagePath } from '../../agent/util/package-path.js';
import { scratchFolder } from '../support/cli.js';
import { freePort, MOSQUITTO } from '../support/mosquitto.js';
import { until } from '../support/observer.js';
import { REAL_MODEL_STATE_DIR, realModel } from '../support/real-model.js';
import { available, tool } from '../support/requirements.js';
import { scriptOf } from './pages.js';

const HOW_TO_GET = 'run .ci/install-tools in a clone, on x86-64 Debian';
const TOOLS = ['dpkg-deb', 'clang-19', 'aarch64-linux-gnu-gcc', 'flite', 'ffmpeg', 'python3'];
const STAND_INS = ['ssh', 'scp', 'sudo', 'apt', 'systemctl', 'systemd-run', 'journalctl'];
const canRun =
  available(process.arch === 'x64' && existsSync(packagePath('.git')), 'a clone on x86-64', HOW_TO_GET) &&
  TOOLS.every((name) => tool(name, HOW_TO_GET)) &&
  MOSQUITTO &&
  (await realModel()) &&
  (await realModel('Q4_0')) &&
  (await realModel('Q8_0', 'whisper-tiny')) &&
  (await realModel('Q8_0', 'smolvlm-256m'));

describe.skipIf(!canRun)('the guides', { timeout: 1_200_000 }, () => {
  const [home, machines, bin] = [scratchFolder(), scratchFolder(), scratchFolder()];
  const models = join(REAL_MODEL_STATE_DIR, 'models');
  const inherited = Object.entries(process.env).filter(([name]) => !/^(HEXLING_|npm_|XDG_|NODE_ENV)/.test(name));
  const path = (process.env.PATH ?? '').split(delimiter).filter((folder) => !folder.includes('node_modules'));
  const env = {
    ...Object.fromEntries(inherited),
    HOME: home,
    PATH: [bin, join(home, '.local/bin'), ...path].join(delimiter),
    MACHINES: machines,
    MODELS: models,
    MOSQUITTO,
    // The registries are reached as ever.
    npm_config_userconfig: join(homedir(), '.npmrc'),
    npm_config_cache: join(homedir(), '.npm'),
    npm_config_prefer_offline: 'true',
    XDG_CONFIG_HOME: join(homedir(), '.config'),
    // Three boards share this machine's cores, and have no GPU.
    HEXLING_THREADS: '1',
    HEXLING_PLACEMENT: 'cpu',
    HEXLING_SYSFS_ROOT: scratchFolder(),
    OCL_ICD_VENDORS: scratchFolder(),
  };
  const changes = new Map([
    ['broker.example.com', '127.0.0.1'],
    ['deb-arm64', 'deb-amd64'],
    ['_arm64.deb', '_amd64.deb'],
    ['update-arm64', 'update-amd64'],
  ]);
  let hasFailed = false;

  /** What it printed on stdout. */
  async function shell(script: string): Promise<string> {
    if (hasFailed) throw new Error('An earlier guide failed');
    const file = join(scratchFolder(), 'script');
    writeFileSync(file, script);
    const child = spawn('bash', [file], { cwd: home, env, stdio: ['ignore', 'pipe', 'pipe'] });
    let [stdout, all] = ['', ''];
    child.stdout.on('data', (text) => {
      stdout += text;
      all += text;
    });
    child.stderr.on('data', (text) => {
      all += text;
    });
    const [status] = await once(child, 'close');
    if (process.env.HEXLING_DEBUG) console.log(all);
    hasFailed = status !== 0;
    expect(status, all.slice(-3000)).toBe(0);
    return stdout;
  }

  const asOperator = (command: string) =>
    shell(`cd fleet; HEXLING_CONFIG=secrets/operators/ops/hexling.yaml HEXLING_KEY=ops.key hexling ${command}`);
  const fleet = async () => JSON.parse(await asOperator('fleet --json')).devices;
  const adapted = (guide: string) =>
    scriptOf(guide).replace(new RegExp([...changes.keys()].join('|'), 'g'), (text) => changes.get(text) ?? text);
  const follow = (guide: string) => shell(adapted(guide));

  function cutPower(machine: string): void {
    const file = join(machines, machine, 'pid');
    if (!existsSync(file)) return;
    spawnSync('bash', ['-c', `kill -KILL -- -${readFileSync(file, 'utf8')}`]);
    rmSync(file);
  }

  beforeAll(async () => {
    for (const name of STAND_INS) symlinkSync(packagePath('test/guides/machines.sh'), join(bin, name));
    const ports = new Set<number>();
    while (ports.size < 4) ports.add(await freePort());
    for (const [index, port] of [...ports].entries()) changes.set(['1883', '8883', '8884', '8080'][index], `${port}`);
    mkdirSync(join(home, '.local/state/hexling'), { recursive: true });
    symlinkSync(models, join(home, '.local/state/hexling/models'));
    execFileSync('git', ['clone', '--quiet', packagePath(), join(home, 'hexling')], { stdio: 'pipe' });
  });

  afterAll(() => readdirSync(machines).forEach(cutPower));

  it('a first board', async () => {
    expect(await follow('first-board.md')).toContain('Paris');
  });

  it('a first fleet', async () => {
    const output = await follow('first-fleet.md');
    expect(output.match(/^board-\d +applied/gm)).toHaveLength(3);
    expect(output).toMatch(/Paris[\s\S]*board-4 +revoked/);
  });

  it('changing a fleet', async () => {
    await shell('cd hexling && npm version --no-git-tag-version --ignore-scripts 99.0.0');
    const output = await follow('changing-a-fleet.md');
    expect(output.match(/^board-\d +(reverted|untouched)|^Exit status 1$/gm)).toHaveLength(4);
    const changed = { state: 'ready', agent_version: '99.0.0', limits: { threads: 2 }, behind: [] };
    expect(await fleet()).toMatchObject(Array(3).fill({ ...changed, model_version: expect.any(Number) }));
  });

  it('writing an application', async () => {
    const media = scratchFolder();
    const light =
      "color=white:512x512,format=rgb24,geq=r=255:g='255*gt(hypot(X-256,Y-256),150)':b='255*gt(hypot(X-256,Y-256),150)'";
    execFileSync('flite', ['-voice', 'slt', '-t', 'Open the second valve.', '-o', join(media, 'command.wav')]);
    execFileSync('ffmpeg', ['-v', 'error', '-f', 'lavfi', '-i', light, '-frames:v', '1', join(media, 'frame.jpg')]);
    // In place of a microphone and a camera.
    const output = await shell(adapted('writing-an-application.md').replace('cd ~/shop', `$& && cp ${media}/* .`));
    expect(output).toMatch(/^board-\d: .*Paris/m);
    expect(output).toMatch(/Rome[\s\S]*^Answered by board-\d/m);
    expect(output).toMatch(/open the second valve.*action: 'open', valve: '\w+'/i);
    expect(output).toMatch(/^board-1 sees:.*red/im);
    expect(output).toContain('Tokyo');
  });

  it('a slow board and a silent one', async () => {
    writeFileSync(join(home, 'fleet/slow.yaml'), 'version: 1\nlimits: {tokens_per_second: 1}\n');
    await asOperator('policy push slow.yaml --device board-2');
    cutPower('board-3');
    await until(async () => (await fleet())[2].state === 'lost');
    const output = await follow('slow-or-silent.md');
    expect(output).toMatch(/^board-2 +ready .*tokens_per_second at most 1\b/m);
    expect(output).toMatch(/^board-3 +lost/m);
    expect(output).toMatch(/Client hexling-board-3-\w+ (closed|disconnected)/);
    expect((await fleet())[1].limits.tokens_per_second).toBe(20);
  });

  it('are all followed', () => {
    expect(readdirSync(packagePath('docs/guides'))).toHaveLength(5);
  });
});

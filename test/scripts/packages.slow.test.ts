// Builds each package, installs it into a scratch folder as its users would, and has it answer a prompt.
import { execFile, spawn } from 'node:child_process';
import {
  appendFileSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  renameSync,
  writeFileSync,
} from 'node:fs';
import { delimiter, join } from 'node:path';
import { promisify } from 'node:util';
import { describe, expect, it, onTestFinished } from 'vitest';
import { buildInfo } from '../../agent/util/build-info.js';
import { packagePath } from '../../agent/util/package-path.js';
import { packageVersion } from '../../agent/util/package-version.js';
import { testClient } from '../support/agent.js';
import { type Arm64, arm64 } from '../support/arm64.js';
import { runCliJson, scratchFolder } from '../support/cli.js';
import { fileTree } from '../support/file-tree.js';
import { generateModel } from '../support/generated-model.js';
import { freePort } from '../support/mosquitto.js';
import { until } from '../support/observer.js';
import { available, tool } from '../support/requirements.js';

const HOW_TO_GET = 'see docs/deployment.md, "Building the packages"';
const TOOLS = ['dpkg', 'make', 'clang-19', 'ld.lld-19', 'aarch64-linux-gnu-gcc', 'readelf', 'systemd-sysusers'];
const canBuild =
  available(process.arch === 'x64', 'an x86-64 machine', HOW_TO_GET) && TOOLS.every((name) => tool(name, HOW_TO_GET));
const LINTIAN = tool('lintian', 'apt install lintian');
const IN_GIT = existsSync(packagePath('.git'));
const arm = arm64();
const model = await generateModel({ family: 'llama', type: 'Q8_0' });

// As outside `npm test`, and without the checkout's own programs.
const env = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^(HEXLING_|npm_(package|lifecycle|config_local_prefix))/.test(name)),
);
env.PATH = env.PATH?.split(delimiter)
  .filter((folder) => !folder.includes('node_modules'))
  .join(delimiter);

async function run(program: string, args: string[], cwd = scratchFolder(), more = {}): Promise<string> {
  return (await promisify(execFile)(program, args, { cwd, env: { ...env, ...more }, maxBuffer: 2 ** 26 })).stdout;
}

async function build(kind: string): Promise<string> {
  const args = [packagePath('scripts/package.ts'), kind, '--out', scratchFolder()];
  const maintainer = IN_GIT ? {} : { DEBFULLNAME: 'A Builder', DEBEMAIL: 'builder@example.org' };
  return (await run(packagePath('node_modules/.bin/tsx'), args, undefined, maintainer)).trim();
}

/** Each library in `bundled`, and the compiler whose library is in the kernels. */
function expectNotices(program: string, bundled: string[]): string {
  const notices = readFileSync(join(program, 'dist/THIRD-PARTY-NOTICES.txt'), 'utf8');
  const named = [...notices.matchAll(/^={80}\n(\S+) \d/gm)].map(([, name]) => name);
  expect(named).toEqual(expect.arrayContaining(['assemblyscript', ...bundled]));
  expect(readdirSync(program).filter((name) => /^licen[cs]e/i.test(name))).toEqual([]);
  return notices;
}

function expectNoticesOfDependencies(program: string): void {
  const paths = readdirSync(program, { recursive: true, encoding: 'utf8' });
  const names = paths.flatMap((path) => /node_modules\/((?:@[^/]+\/)?[^/@]+)\/package\.json$/.exec(path)?.[1] ?? []);
  expect(names).toContain('mqtt');
  expect(expectNotices(program, names)).toMatch(/libFLAC, within[\s\S]*GNU LESSER GENERAL PUBLIC LICENSE/);
}

/** Returns the prefix. npm must have nothing to warn of. */
async function installGlobally(spec: string, ...flags: string[]): Promise<string> {
  const prefix = scratchFolder();
  const args = [
    'install',
    '--global',
    '--prefix',
    prefix,
    '--prefer-offline',
    '--update-notifier=false',
    ...flags,
    spec,
  ];
  expect((await promisify(execFile)('npm', args, { cwd: scratchFolder(), env })).stderr).toBe('');
  const program = join(prefix, 'lib/node_modules/hexling');
  expectNotices(program, ['koffi']);
  await run(process.execPath, ['-e', "require('koffi')"], program);
  return prefix;
}

/** Newer versions of npm warn of a build script unless it is allowed, and older ones warn of the option. */
async function installAllowingBuild(spec: string): Promise<string> {
  const asks = (await run('npm', ['config', 'get', 'allow-scripts'])).trim() !== 'undefined';
  return installGlobally(spec, ...(asks ? [`--allow-scripts=${spec}`] : []));
}

async function expectLintianToPass(deb: string): Promise<void> {
  const report = await run(LINTIAN as string, ['--fail-on', 'none', '--tag-display-limit', '0', deb]);
  expect(report.match(/^E: .*|.*mismatched-override.*/gm)).toBeNull();
}

/** The main job: the installed agent answers over MQTT, as the checkout does. */
async function expectAnswer(program: string, before: string[] = []): Promise<void> {
  const settings = ['--model', model, '--threads', '1', '--placement', 'cpu'];
  const port = await freePort();
  const agent = spawn(program, [...before, 'serve', '--state-dir', scratchFolder(), ...settings], {
    cwd: scratchFolder(),
    env: { ...env, HEXLING_MQTT_EMBEDDED_PORT: String(port) },
  });
  onTestFinished(() => void agent.kill('SIGKILL'));
  let log = '';
  agent.stderr.on('data', (text) => {
    log += text;
  });
  await until(() => agent.exitCode !== null || (log.includes('"Ready"') && log.includes('"Connected"')), 900_000);
  expect(agent.exitCode, log).toBeNull();
  const client = await testClient({ broker: `127.0.0.1:${port}` });
  const { text } = await client.ask({ prompt: 'Hello', max_tokens: 4, temperature: 0 });
  agent.kill();
  const expected = await runCliJson([
    'generate',
    ...settings,
    '--prompt',
    'Hello',
    '--max-tokens',
    '4',
    '--temperature',
    '0',
  ]);
  expect(text).toBe(expected.text);
  expect(log).not.toMatch(/"level":"(warn|error)"|Warning/);
}

/** The machine of each plugin's ELF header. */
function machinesIn(folder: string): string[] {
  const names = { 62: 'x86-64', 164: 'hexagon', 183: 'arm64' };
  const files = ['hexling-opencl', 'hexling-htp', 'htp/libhexling_htp_skel.so'];
  return files.map((file) => names[readFileSync(join(folder, file)).readUInt16LE(18)]);
}

/** The plugins really start: the DSP library passes its self-test under emulation, and none is missing. */
async function expectPlugins(hexling: string): Promise<void> {
  const emulated = { HEXLING_HTP_EMULATOR: '1', HEXLING_STATE_DIR: scratchFolder(), OCL_ICD_VENDORS: scratchFolder() };
  const { backends } = JSON.parse(await run(hexling, ['doctor', '--json'], undefined, emulated));
  expect(backends.map(({ name }) => name)).toEqual(expect.arrayContaining(['opencl', 'htp', 'qnn', 'webgpu']));
  expect(backends.find(({ name }) => name === 'htp')).toMatchObject({ available: true });
  expect(JSON.stringify(backends)).not.toMatch(
    /was not built|is not installed: no|not executable|Cannot find (module|package)/,
  );
}

/** What an operator and a running agent leave behind. Returns the check that it is still there. */
function useInstallation(root: string): () => void {
  const [configuration, journal] = ['etc/hexling/hexling.yaml', 'var/lib/hexling/journal'].map((path) =>
    join(root, path),
  );
  appendFileSync(configuration, 'groups: [mine]\n');
  mkdirSync(join(journal, '..'), { recursive: true });
  writeFileSync(journal, 'state');
  return () => {
    expect(readFileSync(configuration, 'utf8')).toMatch(/groups: \[mine]\n$/);
    expect(readFileSync(journal, 'utf8')).toBe('state');
  };
}

function expectService(root: string): void {
  expect(readFileSync(join(root, 'etc/passwd'), 'utf8')).toMatch(/^hexling:/m);
  expect(readFileSync(join(root, 'etc/group'), 'utf8').match(/^(render|fastrpc|dmaheap):/gm)).toHaveLength(3);
  expect(readdirSync(join(root, 'etc/systemd/system/multi-user.target.wants'))).toEqual(['hexling.service']);
}

describe.skipIf(!canBuild || !arm || !LINTIAN)('packages', () => {
  const { node: armNode, qemu } = (arm ?? {}) as Arm64;

  it.skipIf(!available(process.getuid?.() === 0, 'root', 'run them as root'))(
    'the amd64 .deb installs, upgrades and goes',
    async () => {
      const deb = await build('deb-amd64');
      expect(await run('dpkg-deb', ['--field', deb, 'Depends'])).toMatch(/^nodejs \(>= 20.19\), libc6 \(>= 2.\d\d\)/);
      const root = fileTree({ 'var/lib/dpkg/status': '', 'var/lib/dpkg/updates/.keep': '' });
      const confined = [
        `--root=${root}`,
        `--log=${root}/log`,
        '--force-script-chrootless',
        '--force-depends',
        '--force-unsafe-io',
      ];
      const dpkg = (...args: string[]) => run('dpkg', [...confined, ...args]);
      await dpkg('--install', deb);
      expectService(root);
      await expectLintianToPass(deb);
      expectNoticesOfDependencies(join(root, 'usr/lib/hexling'));
      const hexling = join(root, 'usr/bin/hexling');
      expect(readFileSync(hexling, 'utf8')).toMatch(/^#!\/usr\/bin\/node\n/);
      await expectAnswer(process.execPath, [hexling]);

      const expectKept = useInstallation(root);
      const newer = scratchFolder();
      await run('dpkg-deb', ['--raw-extract', deb, join(newer, 'files')]);
      await run('sed', ['-i', 's/^Version: .*/&+1/', join(newer, 'files/DEBIAN/control')]);
      await run('dpkg-deb', ['-Znone', '--build', join(newer, 'files'), join(newer, 'newer.deb')]);
      expect(await dpkg('--install', join(newer, 'newer.deb'))).toContain(`(${packageVersion()}+1) over`);
      expectKept();
      await dpkg('--remove', 'hexling');
      expect(existsSync(join(root, 'usr/lib/hexling'))).toBe(false);
      expectKept();
      await dpkg('--purge', 'hexling');
      expect(['etc/hexling', 'var/lib/hexling'].filter((path) => existsSync(join(root, path)))).toEqual([]);
    },
  );

  it("the arm64 .deb answers on Debian's Node under qemu", async () => {
    const root = scratchFolder();
    const deb = await build('deb-arm64');
    await expectLintianToPass(deb);
    await run('dpkg-deb', ['--extract', deb, root]);
    expect(machinesIn(join(root, 'usr/lib/hexling/dist/plugins-arm64'))).toEqual(['arm64', 'arm64', 'hexagon']);
    expect(readdirSync(join(root, 'usr/lib/hexling/node_modules/@koromix'))).toEqual(['koffi-linux-arm64']);
    await expectAnswer(...armNode([join(root, 'usr/bin/hexling')]));
  });

  it('the archive installs, upgrades, and answers under qemu with nothing but its own files', async () => {
    const [unpacked, root] = [join(scratchFolder(), 'a folder'), fileTree({ 'etc/hostname': 'board' })];
    mkdirSync(unpacked);
    await run('tar', ['-xzf', await build('archive'), '--strip-components=1', '-C', unpacked]);
    const install = () => run('sh', [join(unpacked, 'install.sh'), '--root', root]);
    const link = (name: string) => readlinkSync(join(root, 'opt/hexling', name));
    await install();
    expectService(root);
    const unit = readFileSync(join(root, 'etc/systemd/system/hexling.service'), 'utf8');
    expect(unit).toContain('ExecStart=/opt/hexling/current/bin/hexling serve');
    expect(unit).not.toContain('/usr/');
    expectNoticesOfDependencies(join(root, 'opt/hexling/current'));

    const expectKept = useInstallation(root);
    for (const release of ['second', 'third']) {
      writeFileSync(join(unpacked, 'release'), release);
      await install();
    }
    writeFileSync(join(unpacked, 'release'), 'damaged');
    appendFileSync(join(unpacked, 'package.json'), ' ');
    await expect(install()).rejects.toThrow(/install.sh: The archive is damaged/);
    expect([link('previous'), link('current')]).toEqual(['releases/second', 'releases/third']);
    expect(readdirSync(join(root, 'opt/hexling/releases'))).toEqual(['second', 'third']);
    expectKept();
    writeFileSync(join(unpacked, 'release'), 'third');
    await run('ln', ['-sf', '/dev/null', join(root, 'etc/systemd/system/hexling.service')]);
    expect(await install()).toContain('The service is masked');
    expect(readlinkSync(join(root, 'etc/systemd/system/hexling.service'))).toBe('/dev/null');

    // Stands in for an arm64 kernel. qemu is given no root, so the archive's libraries are the only ones.
    const loader = join(root, 'opt/hexling/current/runtime/lib/ld-linux-aarch64.so.1');
    renameSync(loader, `${loader}.real`);
    writeFileSync(loader, `#!/bin/sh\nexec ${qemu} -cpu cortex-a76 "$0.real" "$@"\n`, { mode: 0o755 });
    await expectAnswer(join(root, 'opt/hexling/current/bin/hexling'));
    // Node reads fetch from a file, on first use and in each thread.
    const probe = "new worker_threads.Worker('console.log(new Headers({ a: 1 }).get(`a`))', { eval: true })";
    const node = join(root, 'opt/hexling/current/runtime/node');
    expect(await run(node, ['-e', probe])).toBe('1\n');
  });

  it('the npm tarball needs no script and no compiler', async () => {
    const prefix = await installGlobally(await build('npm'));
    expect(machinesIn(join(prefix, 'lib/node_modules/hexling/dist/plugins-arm64'))).toEqual([
      'arm64',
      'arm64',
      'hexagon',
    ]);
    await expectAnswer(join(prefix, 'bin/hexling'));
    await expectPlugins(join(prefix, 'bin/hexling'));
    const brief = ['--prefill', '1', '--decode', '1', '--repeat', '1', '--cool-wait-seconds', '0', '--json'];
    const record = await run(join(prefix, 'bin/hexling'), ['bench', '--model', model, '--placement', 'cpu', ...brief]);
    expect(JSON.parse(record).software).toMatchObject(buildInfo());
  });

  it.skipIf(!IN_GIT)('the last commit installs from a git URL, and builds its plugins', async () => {
    const url = `git+file://${packagePath()}`;
    const prefix = await installAllowingBuild(url);
    expect(machinesIn(join(prefix, 'lib/node_modules/hexling/dist/plugins'))).toEqual(['x86-64', 'x86-64', 'hexagon']);
    await expectAnswer(join(prefix, 'bin/hexling'));
  });

  it.skipIf(!IN_GIT)('`npm pack` works in a fresh clone', async () => {
    const clone = scratchFolder();
    await run('git', ['clone', '--quiet', packagePath(), clone]);
    const tarball = (await run('npm', ['pack', '--prefer-offline'], clone)).trim().split('\n').at(-1) as string;
    await expectAnswer(join(await installAllowingBuild(join(clone, tarball)), 'bin/hexling'));
  });
});

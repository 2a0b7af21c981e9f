/** Builds each native plugin that this machine can. One that it cannot leaves a record for `doctor` and fails nothing. */
import { spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, readdirSync, readFileSync, realpathSync, rmSync } from 'node:fs';
import { basename, join, relative } from 'node:path';
import { type BuildFailure, buildRecord } from '../agent/backend/plugin/build-record.js';
import { writeFileAtomically } from '../agent/store/atomic-file.js';

const INSTALL_TOOLS = 'install make and a C compiler (on Debian: apt install make gcc libc6-dev)';

function missingTool(env: NodeJS.ProcessEnv): string | undefined {
  const compiler = (env.CC || 'cc').split(' ')[0];
  return ['make', compiler].find((tool) => spawnSync(tool, ['--version'], { env, stdio: 'ignore' }).status !== 0);
}

function make(source: string, out: string, env: NodeJS.ProcessEnv): BuildFailure | undefined {
  // Make cannot name a file with a space in it, and the folder that we are installed in may have one.
  const target = `OUT=${relative(realpathSync(source), realpathSync(out))}`;
  const { status, stderr, error } = spawnSync('make', ['-s', '-C', source, target], { env, encoding: 'utf8' });
  if (status === 0) return undefined;
  const lines = (error?.message ?? stderr).trim().split('\n');
  const reason = lines.find((line) => /error|not found|no such/i.test(line)) ?? lines[lines.length - 1];
  return { reason: reason.slice(0, 300), remedy: `run \`make -C ${source}\` for the whole message` };
}

/** Builds every folder of `sources` that has a Makefile into `out`. Returns the failures by plugin. */
export async function buildPlugins(
  sources: string,
  out: string,
  env = process.env,
): Promise<Map<string, BuildFailure>> {
  mkdirSync(out, { recursive: true });
  // A plugin in TypeScript is compiled with the agent, and needs only its launcher here.
  for (const path of readdirSync(sources, { recursive: true, encoding: 'utf8' })) {
    if (!/^hexling-[\w-]+$/.test(basename(path))) continue;
    await writeFileAtomically(join(out, basename(path)), readFileSync(join(sources, path)), 0o755);
  }
  const missing = missingTool(env);
  const failures = new Map<string, BuildFailure>();
  for (const kind of readdirSync(sources).filter((name) => existsSync(join(sources, name, 'Makefile')))) {
    const source = join(sources, kind);
    const failure = missing
      ? { reason: `${missing} was missing at install`, remedy: `${INSTALL_TOOLS}, then run \`make -C ${source}\`` }
      : make(source, out, env);
    if (!failure) {
      await buildRecord(out, kind).remove();
      continue;
    }
    // A binary from older sources would pass for the new ones.
    if (!missing) rmSync(join(out, `hexling-${kind}`), { force: true });
    await buildRecord(out, kind).write(failure);
    failures.set(kind, failure);
  }
  return failures;
}

// Runs the built `hexling` command as a user would, away from the developer's own settings and state.
import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll } from 'vitest';
import { packagePath } from '../../agent/util/package-path.js';

export const CLI = packagePath('dist/agent/cli/main.js');

const folders: string[] = [];
const children = new Set<ChildProcessWithoutNullStreams>();

afterAll(() => {
  for (const child of children) child.kill('SIGKILL');
  for (const folder of folders.splice(0)) rmSync(folder, { recursive: true, force: true, maxRetries: 5 });
});

/** An empty folder that is removed after the test file. */
export function scratchFolder(): string {
  folders.push(mkdtempSync(join(tmpdir(), 'hexling-test-')));
  return folders[folders.length - 1];
}

export interface CliOptions {
  input?: string | Uint8Array;
  env?: Record<string, string | undefined>;
  cwd?: string;
}

export interface CliResult {
  status: number | null;
  stdout: string;
  stderr: string;
}

export interface RunningCli {
  child: ChildProcessWithoutNullStreams;
  /** Grows as the command prints. */
  output: { stdout: string; stderr: string };
  exited: Promise<CliResult>;
}

/** Starts `hexling ARGS` with stdin open. It is killed after the test file at the latest. */
export function startCli(args: string[], { env, cwd }: CliOptions = {}): RunningCli {
  const inherited = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith('HEXLING_')));
  const child = spawn(process.execPath, [CLI, ...args], {
    cwd,
    env: { ...inherited, STATE_DIRECTORY: undefined, XDG_STATE_HOME: scratchFolder(), ...env },
  });
  children.add(child);
  const output = { stdout: '', stderr: '' };
  for (const name of ['stdout', 'stderr'] as const) {
    child[name].setEncoding('utf8').on('data', (text) => {
      output[name] += text;
    });
  }
  // A command may exit without reading its input.
  child.stdin.on('error', () => {});
  const exited = new Promise<CliResult>((resolve) =>
    child.on('close', (status) => {
      children.delete(child);
      resolve({ status, ...output });
    }),
  );
  return { child, output, exited };
}

export function runCli(args: string[], options: CliOptions = {}): Promise<CliResult> {
  const { child, exited } = startCli(args, options);
  child.stdin.end(options.input);
  return exited;
}

/** Runs `hexling ARGS --json`, which must succeed, and parses what it prints. */
export async function runCliJson(args: string[], options?: CliOptions) {
  const { status, stdout, stderr } = await runCli([...args, '--json'], options);
  if (status !== 0) throw new Error(`hexling ${args.join(' ')} exited with ${status}: ${stderr}`);
  return JSON.parse(stdout);
}

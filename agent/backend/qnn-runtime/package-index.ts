/** The user's Python package index, as pip would choose it, and a wheel's address on it (PEP 503 and PEP 691). */
import { execFile } from 'node:child_process';
import { readFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { HexlingError } from '../../errors.js';
import { get, parseWebUrl, type RetryOptions, readBody, showUrl, withRetries } from '../../model/hub/http.js';
import { decodeText } from '../../util/text.js';
import type { Wheel } from './pins.js';

const ACCEPT = 'application/vnd.pypi.simple.v1+json, text/html;q=0.5';
const LARGEST_PAGE_BYTES = 32e6;

/** `[install]` overrides `[global]`. */
function indexIn(configuration: string): string | undefined {
  const found: Record<string, string> = {};
  let section = '';
  for (const line of configuration.split('\n').map((each) => each.trim())) {
    section = /^\[(.*)\]$/.exec(line)?.[1] ?? section;
    const url = /^index[-_]url\s*[=:]\s*(\S+)/i.exec(line)?.[1];
    if (url) found[section] = url;
  }
  return found.install ?? found.global;
}

/** What pip uses when nothing is configured. A distribution may have built in its own. */
export async function pipsOwnIndex(env: NodeJS.ProcessEnv): Promise<string> {
  const help = promisify(execFile)('python3', ['-m', 'pip', 'download', '--help'], { env: { ...env, COLUMNS: '400' } });
  const { stdout } = await help.catch(() => ({ stdout: '' }));
  const url = /--index-url\b[^(]*\(default:?\s+(https?:[^\s)]+)/.exec(stdout)?.[1];
  if (url) return url;
  const remedy = 'name one with --index-url, or a folder that has the wheels with --from';
  throw new HexlingError('usage', `no Python package index is configured, and there is no pip to ask; ${remedy}`);
}

export async function configuredIndex(env: NodeJS.ProcessEnv = process.env): Promise<string> {
  const named = env.PIP_INDEX_URL || env.UV_DEFAULT_INDEX || env.UV_INDEX_URL;
  if (named) return named;
  const home = env.HOME || homedir();
  const own = [join(env.XDG_CONFIG_HOME || join(home, '.config'), 'pip/pip.conf'), join(home, '.pip/pip.conf')];
  for (const path of [env.PIP_CONFIG_FILE ?? '', ...own, '/etc/pip.conf', '/etc/xdg/pip/pip.conf']) {
    const url = indexIn(decodeText(await readFile(path).catch(() => Buffer.alloc(0)), path, 'usage'));
    if (url) return url;
  }
  return pipsOwnIndex(env);
}

function linksIn(page: string): string[] {
  try {
    return (JSON.parse(page) as { files: { url: unknown }[] }).files.map(({ url }) => String(url));
  } catch {
    return [...page.matchAll(/href\s*=\s*["']([^"']+)/gi)].map(([, link]) => link.replaceAll('&amp;', '&'));
  }
}

/** The index only says where the file is. What it must contain is pinned. */
export async function locateWheel(index: string, { project, file }: Wheel, options: RetryOptions): Promise<string> {
  const root = parseWebUrl(index.replace(/\/*$/, '/'), 'the package index (for one with a login, use --from)');
  const url = new URL(`${project}/`, root);
  const page = await withRetries(url.href, options, () =>
    get(url.href, { accept: ACCEPT }, options, (response) => readBody(response, LARGEST_PAGE_BYTES)),
  );
  const link = linksIn(page?.toString() ?? '').find((each) => each.split(/[?#]/)[0].split('/').pop() === file);
  if (link) return parseWebUrl(link.split('#')[0], `the address of ${file}`, url).href;
  const remedy = 'name another index with --index-url, or a folder that has the file with --from';
  throw new HexlingError('download_failed', `${showUrl(url.href)} does not list ${file}; ${remedy}`);
}

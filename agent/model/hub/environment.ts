/** The hub's settings, read where Hugging Face's own tools keep them. */
import { readFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { HexlingError, messageOf } from '../../errors.js';
import { decodeText } from '../../util/text.js';
import { parseWebUrl } from './http.js';

export interface HubEnvironment {
  readonly endpoint: string;
  readonly token?: string;
  readonly offline: boolean;
  readonly stallMs?: number;
}

const isOn = (value = ''): boolean => /^(1|on|yes|true)$/i.test(value.trim());

function checked(token: string, place: string): string | undefined {
  // Checked here because the HTTP client's own complaint would quote the token.
  if (/^[!-~]*$/.test(token)) return token || undefined;
  throw new HexlingError('usage', `${place} holds a space or another character that no token has; set it again`);
}

/** What `hf auth login` saved. */
function savedToken(env: NodeJS.ProcessEnv): string | undefined {
  const home = env.HOME || homedir();
  const hubHome = env.HF_HOME || join(env.XDG_CACHE_HOME || join(home, '.cache'), 'huggingface');
  const path = (env.HF_TOKEN_PATH || join(hubHome, 'token')).replace(/^~(?=\/)/, home);
  let bytes: Buffer;
  try {
    bytes = readFileSync(path);
  } catch (error) {
    // A service's sandbox hides the home folder, and public models need no token.
    if (!env.HF_TOKEN_PATH || (error as NodeJS.ErrnoException).code === 'ENOENT') return undefined;
    throw new HexlingError('usage', `cannot read HF_TOKEN_PATH (${messageOf(error)}); check its permissions`);
  }
  return checked(decodeText(bytes, path).trim(), path);
}

export function readHubEnvironment(env: NodeJS.ProcessEnv): HubEnvironment {
  const endpoint = parseWebUrl(env.HF_ENDPOINT?.trim() || 'https://huggingface.co', 'HF_ENDPOINT');
  const given = checked((env.HF_TOKEN || env.HUGGING_FACE_HUB_TOKEN || '').trim(), 'HF_TOKEN');
  const stallSeconds = Math.min(Number(env.HF_HUB_DOWNLOAD_TIMEOUT), 86_400);
  return {
    endpoint: endpoint.href.replace(/\/+$/, ''),
    token: given ?? (isOn(env.HF_HUB_DISABLE_IMPLICIT_TOKEN) ? undefined : savedToken(env)),
    offline: isOn(env.HF_HUB_OFFLINE),
    ...(stallSeconds > 0 && { stallMs: 1000 * stallSeconds }),
  };
}

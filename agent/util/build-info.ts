/** The source that this build came from, as the build recorded it. */
import { readFileSync } from 'node:fs';
import { packagePath } from './package-path.js';

export interface BuildInfo {
  /** Null when it was built outside a git checkout. */
  readonly commit: string | null;
  readonly dirty: boolean | null;
}

export const BUILD_INFO_PATH = packagePath('dist/agent/build-info.json');
export const UNKNOWN_BUILD: BuildInfo = { commit: null, dirty: null };

export function buildInfo(): BuildInfo {
  try {
    return JSON.parse(readFileSync(BUILD_INFO_PATH, 'utf8')) as BuildInfo;
  } catch {
    return UNKNOWN_BUILD;
  }
}

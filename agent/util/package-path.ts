import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

// This file is agent/util/package-path.ts in the source and dist/agent/util/package-path.js once compiled.
const root = fileURLToPath(new URL(import.meta.url.endsWith('.ts') ? '../..' : '../../..', import.meta.url));

/** The absolute path of a file in the checkout or the installed package. */
export function packagePath(...segments: string[]): string {
  return join(root, ...segments);
}

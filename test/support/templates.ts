import { existsSync, readFileSync } from 'node:fs';
import { packagePath } from '../../agent/util/package-path.js';
import { publicData } from './requirements.js';

/** A chat template of ours, or a published one. Undefined when its tests must skip. */
export function templateSource(name: string): string | undefined {
  const own = packagePath(`test/fixtures/templates/${name}.jinja`);
  const path = existsSync(own) ? own : publicData(`templates/${name}.jinja`);
  return path && readFileSync(path, 'utf8');
}

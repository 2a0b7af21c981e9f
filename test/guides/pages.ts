// A guide as the shell script that its reader would type.
import { readFileSync } from 'node:fs';
import { marked } from 'marked';
import { packagePath } from '../../agent/util/package-path.js';

const FILE_NAME = /^(?:#|\/\/) ([\w-]+\.\w+)\n/;

/** A block whose first line names a file is saved under that name. Any other must be commands. */
export function scriptOf(guide: string): string {
  const blocks = marked.lexer(readFileSync(packagePath('docs/guides', guide), 'utf8'));
  const steps = blocks.flatMap((block) => {
    if (block.type !== 'code') return [];
    const file = FILE_NAME.exec(block.text)?.[1];
    if (file) return `cat >${file} <<'END_OF_FILE'\n${block.text}\nEND_OF_FILE`;
    if (block.lang !== 'sh') throw new Error(`${guide} has a block that is neither commands nor a file: ${block.text}`);
    // `set -e` does not stop at a failure before `&&`.
    return `${block.text}\n[ $? = 0 ]`;
  });
  return ['set -exo pipefail', ...steps, ''].join('\n');
}

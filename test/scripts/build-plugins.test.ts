import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { findPlugin } from '../../agent/backend/plugin/discovery.js';
import { examineBackend } from '../../agent/tools/doctor/backends.js';
import { packagePath } from '../../agent/util/package-path.js';
import { buildPlugins } from '../../scripts/build-plugins.js';
import { scratchFolder } from '../support/cli.js';
import { fileTree } from '../support/file-tree.js';
import { tool } from '../support/requirements.js';

test('without a compiler the build goes on, and doctor says why a plugin is missing', async () => {
  const out = scratchFolder();
  const failures = await buildPlugins(packagePath('plugins'), out, { PATH: scratchFolder() });
  expect([...failures.keys()]).toEqual(expect.arrayContaining(['opencl', 'htp']));
  expect(await examineBackend('opencl', 1, { folders: [out] })).toMatchObject({
    available: false,
    reason: expect.stringMatching(/was not built: make was missing at install; install make and a C compiler/),
  });
});

test.skipIf(!tool('make', 'apt install make') || !tool('cc', 'apt install gcc'))(
  "one plugin's compile error leaves the others built and no stale binary",
  async () => {
    const makefile = (kind: string) => `all:\n\t$(CC) main.c -o $(OUT)/hexling-${kind}`;
    const sources = (bad: string) =>
      fileTree({
        'bad/Makefile': makefile('bad'),
        'bad/main.c': `${bad}int main(void) { return 0; }`,
        'good/Makefile': makefile('good'),
        'good/main.c': 'int main(void) { return 0; }',
      });
    const out = scratchFolder();
    await buildPlugins(sources(''), out);
    await buildPlugins(sources('#include <absent.h>\n'), out);
    expect(await findPlugin('good', [out])).toBe(join(out, 'hexling-good'));
    await expect(findPlugin('bad', [out])).rejects.toThrow(/bad was not built: .*absent\.h/);
    expect((await buildPlugins(sources(''), out)).size).toBe(0);
    expect(existsSync(join(out, 'bad.not-built.json'))).toBe(false);
  },
);

// The runtime ignores an option that it does not know, so a misspelt one fails nowhere else.
import { readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { POWER_MODES } from '../../../../agent/backend/backend.js';
import { findRuntime, runtimeFolder } from '../../../../agent/backend/qnn-runtime/location.js';
import { POWER_OPTION, PROVIDER_OPTIONS, SESSION_OPTIONS } from '../../../../plugins/htp/qnn/ort/options.js';
import { available, CACHE } from '../../../support/requirements.js';

for (const architecture of ['arm64', 'x64']) {
  const files = await findRuntime(runtimeFolder(CACHE, architecture)).catch(() => undefined);
  const remedy = `npx hexling install qnn --arch ${architecture} --state-dir ${CACHE}`;

  describe.skipIf(!available(Boolean(files), `QNN for ${architecture}`, remedy))(`QNN for ${architecture}`, () => {
    const missingFrom = (path: string, names: readonly string[]) => {
      const binary = readFileSync(path);
      return names.filter((name) => !binary.includes(`${name}\0`));
    };

    test('knows the name of each option and power mode that we pass', () => {
      expect(missingFrom(files.provider, [...PROVIDER_OPTIONS, POWER_OPTION, ...POWER_MODES])).toEqual([]);
      expect(missingFrom(files.onnxRuntime, SESSION_OPTIONS)).toEqual([]);
    });

    test('lacks the name that its documentation gives', () => {
      expect(missingFrom(files.provider, ['qnn.perf_mode'])).toHaveLength(1);
    });
  });
}

// Left out: the narrow weight, which is one block and which limits.test.ts has. The slower cases are in op-suite.long.test.ts.
import { describe } from 'vitest';
import { describeBackend } from '../../../backend/op-suite.js';
import { canEmulate, emulatedQnn, HALF_PRECISION, QNN_SKIPS } from './emulator.js';

describe.skipIf(!canEmulate)('emulated', () => {
  describeBackend('qnn', emulatedQnn, {
    ...HALF_PRECISION,
    skips: QNN_SKIPS,
    only: /^(matmul Q[48]_0: (?!narrow)|norm: rms|rope|glu: sigmoid)/,
  });
});

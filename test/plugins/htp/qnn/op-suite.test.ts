// Left out: silu gates, whose cases reach 2.6e8, and the narrow weight, which is one block. limits.test.ts has both.
// The slower cases are in op-suite.long.test.ts.
import { describe } from 'vitest';
import { describeBackend } from '../../../backend/op-suite.js';
import { canEmulate, emulatedQnn, HALF_PRECISION, QNN_SKIPS } from './emulator.js';

describe.skipIf(!canEmulate)('emulated', () => {
  describeBackend('qnn', emulatedQnn, {
    ...HALF_PRECISION,
    skips: QNN_SKIPS,
    only: /^(?!attention|layer|calls|glu: silu|matmul \w+: narrow)/,
  });
});

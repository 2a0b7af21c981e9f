import { describe } from 'vitest';
import { describeBackend } from '../../../backend/op-suite.js';
import { canEmulate, emulatedQnn, HALF_PRECISION, QNN_SKIPS } from './emulator.js';

describe.skipIf(!canEmulate)('emulated', () => {
  describeBackend('qnn', emulatedQnn, {
    ...HALF_PRECISION,
    skips: QNN_SKIPS,
    only: /^(layer|calls|.*attention|matmul \w+: (any number|row and))/,
  });
});

import { describe } from 'vitest';
import { describeBackend } from '../../../backend/op-suite.js';
import { canEmulate, emulatedQnn, HALF_PRECISION, QNN_SKIPS } from './emulator.js';

describe.skipIf(!canEmulate)('emulated', () => {
  const only = /^(?!matmul|norm: rms|rope|glu: sigmoid)|^matmul B?F\d+: row and/;
  describeBackend('qnn', emulatedQnn, { ...HALF_PRECISION, skips: QNN_SKIPS, only });
});

import { describe, test } from 'vitest';
import { describeBackend } from '../../backend/op-suite.js';
import { checkCases } from './cases.js';
import { hasPocl, onPocl } from './devices.js';

describe.skipIf(!hasPocl)('the OpenCL plugin on PoCL', () => {
  // Each shape of an int8 cache compiles kernels of its own, so int8.long.test.ts has all but one.
  describeBackend('opencl', () => onPocl(), { only: /^(?!int8 )|^int8 attention: [^\d]/ });

  test('fused ops and ragged shapes', () => checkCases(onPocl(), /^own/), 600_000);
});

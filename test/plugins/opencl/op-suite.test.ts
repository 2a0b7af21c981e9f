import { describe, test } from 'vitest';
import { describeBackend } from '../../backend/op-suite.js';
import { checkCases } from './cases.js';
import { hasPocl, onPocl } from './devices.js';

describe.skipIf(!hasPocl)('the OpenCL plugin on PoCL', () => {
  describeBackend('opencl', () => onPocl(), { skips: [/^int8 /] });

  test('fused ops and ragged shapes', () => checkCases(onPocl(), /^own/), 600_000);
});

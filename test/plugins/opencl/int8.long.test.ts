import { describe } from 'vitest';
import { describeBackend } from '../../backend/op-suite.js';
import { hasPocl, onPocl } from './devices.js';

describe.skipIf(!hasPocl)('the OpenCL plugin on PoCL', () => {
  describeBackend('opencl with an int8 cache', () => onPocl(), { only: /^int8 (?!attention: [^\d])/ });
});

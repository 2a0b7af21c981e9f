import { describe } from 'vitest';
import { describeBackend } from '../../backend/op-suite.js';
import { QUICK_CASES, WEBGPU_SKIPS } from './cases.js';
import { hasLavapipe, onLavapipe } from './lavapipe.js';

describe.skipIf(!hasLavapipe)('the WebGPU plugin on lavapipe', () => {
  describeBackend('webgpu', () => onLavapipe(), { only: QUICK_CASES, skips: WEBGPU_SKIPS });
});

import { CpuBackend } from '../../../agent/backend/cpu/cpu-backend.js';
import { describeBackend } from '../op-suite.js';

const skips = [/^hidden/, /^chain/];

describeBackend('cpu, plain SIMD', () => new CpuBackend({ variant: 'plain' }), { threads: 1, skips });
describeBackend('cpu', () => new CpuBackend(), { threads: 2, skips });
// The smallest arenas give every layer a memory of its own.
describeBackend('cpu, in many memories', () => new CpuBackend({ arenaBytes: 1 }), { threads: 3, skips });

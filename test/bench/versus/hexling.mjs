// Our side of the comparison: what `hexling bench` times.
import '../../../dist/agent/backend/cpu/unchecked-kernels.js';
import { openBench } from '../../../dist/agent/tools/bench/bench.js';

const { trials } = await openBench({ ...JSON.parse(process.argv[2]), placement: 'cpu' });

export const run = (workload) => trials.run(workload);

import type { Batch } from '../batch.js';
import type { Job } from '../jobs.js';

/** One stage of a loaded layer: it cuts the work on a batch into tasks. */
export type Stage = (batch: Batch) => Job;

// Vitest fails a run if a worker's event loop stands still for a minute, as it would over many synchronous tests.
import { setImmediate } from 'node:timers/promises';
import { beforeEach } from 'vitest';

// Taken now, as a test may fake the timers.
const nextTurn = setImmediate;

beforeEach(() => nextTurn());

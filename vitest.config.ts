import { availableParallelism } from 'node:os';
import { defineConfig } from 'vitest/config';

const LONG = 'test/**/*.long.test.ts';

export default defineConfig({
  test: {
    // Many suites mostly wait for brokers and timers, so a small machine takes more workers than it has cores.
    maxWorkers: Math.max(3, availableParallelism() - 1),
    projects: [
      {
        test: {
          name: 'quick',
          include: ['test/**/*.test.ts'],
          exclude: [LONG],
          testTimeout: 120_000,
          hookTimeout: 600_000,
        },
      },
      { test: { name: 'long', include: [LONG], testTimeout: 1_200_000, hookTimeout: 1_200_000 } },
    ],
  },
});

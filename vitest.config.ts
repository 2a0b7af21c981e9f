import { availableParallelism } from 'node:os';
import { defineConfig } from 'vitest/config';

/** CI runs the slow tests, and not the long ones. */
const [SLOW, LONG] = ['test/**/*.slow.test.ts', 'test/**/*.long.test.ts'];
const PATIENT = { testTimeout: 1_200_000, hookTimeout: 1_200_000 };

export default defineConfig({
  test: {
    // Many suites mostly wait for brokers and timers, so a small machine takes more workers than it has cores.
    maxWorkers: Math.max(3, availableParallelism() - 1),
    setupFiles: ['test/support/setup.ts'],
    projects: [
      {
        extends: true,
        test: {
          name: 'quick',
          include: ['test/**/*.test.ts'],
          exclude: [SLOW, LONG],
          testTimeout: 120_000,
          hookTimeout: 600_000,
        },
      },
      { extends: true, test: { name: 'slow', include: [SLOW], ...PATIENT } },
      { extends: true, test: { name: 'long', include: [LONG], ...PATIENT } },
    ],
  },
});

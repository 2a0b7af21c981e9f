// The op suite under vitest: every back end runs the same cases against the scalar reference.
import { afterAll, describe, it } from 'vitest';
import type { Backend } from '../../agent/backend/backend.js';
import { CaseRunner, opCases, type SuiteOptions } from './op-cases.js';

/** `create` gives a back end that is not yet open. It must skip the cases of `options.skips`, and no others. */
export function describeBackend(
  name: string,
  create: () => Backend | Promise<Backend>,
  options: SuiteOptions = {},
): void {
  describe(`op suite on ${name}`, () => {
    const runner = new CaseRunner(create, options);
    afterAll(() => runner.close());

    for (const opCase of opCases(options)) {
      it(opCase.name, async ({ skip }) => {
        const obstacle = await runner.run(opCase);
        if (obstacle) skip(obstacle);
      });
    }
  });
}

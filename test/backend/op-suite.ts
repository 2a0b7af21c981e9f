// The op suite under vitest: every back end runs the same cases against the scalar reference.
import { afterAll, describe, expect, it } from 'vitest';
import type { Backend } from '../../agent/backend/backend.js';
import { KNOWN_BACKENDS, type Registration } from '../../agent/backend/registry.js';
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

    it('says in its handshake what is registered for it', async ({ skip }) => {
      const { backend, capabilities } = await runner.open();
      const registered = KNOWN_BACKENDS.get(backend.name) ?? skip('it is not registered');
      // Lacking an int8 cache keeps no layer off a back end.
      const facts = ({ unit, ops, weightTypes }: Registration) => [
        unit,
        new Set([...ops, 'int8 attention']),
        new Set(weightTypes),
      ];
      expect(facts(capabilities)).toEqual(facts(registered));
    });

    for (const opCase of opCases(options)) {
      it(opCase.name, async ({ skip }) => {
        const obstacle = await runner.run(opCase);
        if (obstacle) skip(obstacle);
      });
    }
  });
}

import { expect, it } from 'vitest';
import { runChaos } from '../support/chaos.js';
import { MOSQUITTO } from '../support/mosquitto.js';

it.skipIf(!MOSQUITTO)('answers 100 prompts through each kind of fault', { timeout: 600_000 }, async () => {
  const report = await runChaos(100, 5);
  expect(report).toMatchObject({ answered: 100, failed: [], changed: [] });
  expect(report.repeats).toBeGreaterThan(0);
});

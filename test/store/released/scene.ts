// What the fixture's writer and its test share. Free of vitest.
import { createPrivateKey } from 'node:crypto';
import { packagePath } from '../../../agent/util/package-path.js';

export const FIXTURE = packagePath('test/fixtures/state-0.1.0');
export const DEVICE = 'hexling/devices/d1';
/** The configured model, which was pulled. Seed 1 made it, 2 the previous model and 3 the current one. */
export const PULLED = 'hf:test/tiny';
export const SEEDS = [1, 2, 3];
export const QUESTION = { prompt: 'Hello there', max_tokens: 12, temperature: 0 };

/** The operator's key. It guards nothing: its secret is 32 bytes of 1. */
export const KEY = createPrivateKey({
  key: Buffer.from(`302e020100300506032b657004220420${'01'.repeat(32)}`, 'hex'),
  format: 'der',
  type: 'pkcs8',
});

import { expect, test } from 'vitest';
import { describeHardware } from '../../agent/device/hardware.js';
import { openModel } from '../../agent/model/model.js';
import { type ProfileSubject, profileKey } from '../../agent/runtime/profiler/cache.js';
import { generateModel, type ModelSpec } from '../support/generated-model.js';

const modelOf = async (spec: Partial<ModelSpec> = {}) =>
  openModel(await generateModel({ family: 'llama', type: 'Q4_0', blocks: 1, ...spec }));

const subject: ProfileSubject = {
  model: await modelOf(),
  session: { activations: 'int8', maxRows: 128 },
  capabilities: { device: 'a GPU, driver 1', binaryHash: 'aa' },
  hardware: await describeHardware(),
};
const keyWith = (change: Partial<ProfileSubject>) => profileKey({ ...subject, ...change });

test('a profile serves a model with other weights in the same shapes', async () => {
  const model = await modelOf({ seed: 2 });
  expect(model.gguf.path).not.toBe((await modelOf()).gguf.path);
  expect(keyWith({ model })).toBe(keyWith({}));
});

test('and no other weight type, KV type, board, driver, plugin or session', async () => {
  const { hardware, capabilities, session } = subject;
  const changes: Partial<ProfileSubject>[] = [
    {},
    // Of the same size as Q4_0.
    { model: await modelOf({ type: 'IQ4_NL' }) },
    { model: { ...subject.model, kvType: 'int8' } },
    { hardware: { ...hardware, soc: 'QCS9075' } },
    { hardware: { ...hardware, cpu: 'Cortex-A53' } },
    { capabilities: { ...capabilities, device: 'a GPU, driver 2' } },
    { capabilities: { ...capabilities, binaryHash: 'bb' } },
    { session: { ...session, activations: 'f32' } },
  ];
  expect(new Set(changes.map(keyWith)).size).toBe(changes.length);
});

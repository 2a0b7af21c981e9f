// The emulator drops one cache operation, as if the plugin had left it out. None of them may be dispensable.
import { beforeAll, describe, expect, test } from 'vitest';
import { type Model, openModel } from '../../../agent/model/model.js';
import { generateModel } from '../../support/generated-model.js';
import { canEmulate, EmulatedBoard, wholeModel } from './emulated-board.js';

describe.skipIf(!canEmulate)('a missing cache operation', () => {
  let model: Model;

  beforeAll(async () => {
    model = await openModel(await generateModel({ family: 'llama', type: 'Q8_0' }));
  });

  test.each(['lost-host-flush', 'lost-dsp-invalidation', 'lost-dsp-flush', 'lost-host-invalidation'])(
    '%s fails a step',
    async (fault) => {
      const board = new EmulatedBoard();
      const { backend } = await board.load(model);
      await backend.run(wholeModel(model, 0));
      board.inject(`${fault} always`);
      await expect(backend.run(wholeModel(model, 1))).rejects.toThrow(/stale .*cache maintenance does not work/);
    },
  );

  test('lost-host-flush keeps weights from the DSP', async () => {
    const board = new EmulatedBoard();
    board.inject('lost-host-flush');
    const { backend } = await board.load(model);
    await expect(backend.run(wholeModel(model, 0))).rejects.toThrow('stale data');
  });

  test.each(['lost-dsp-flush', 'lost-host-invalidation'])('%s hides the state from a save', async (fault) => {
    const board = new EmulatedBoard();
    const { backend } = await board.load(model);
    await backend.run(wholeModel(model, 0, 3));
    const saved = async (id: number) => (await backend.save(id, 0, 3)).ops[0].bytes;
    const state = await saved(2);
    expect(await saved(1)).not.toEqual(state);
    expect(await saved(2)).toEqual(state);
    await saved(1);
    board.inject(`${fault} always`);
    expect(await saved(2)).not.toEqual(state);
  });
});

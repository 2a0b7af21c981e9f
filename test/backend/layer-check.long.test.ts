// Honest back ends pass a trial of the default model's block 28, whose outliers make its rounding the noisiest.
import { expect, onTestFinished, test } from 'vitest';
import { checkSession, compareLayer } from '../../agent/backend/layer-check.js';
import { PluginBackend } from '../../agent/backend/plugin/plugin-backend.js';
import { openModel } from '../../agent/model/model.js';
import * as htp from '../plugins/htp/emulated-board.js';
import * as qnn from '../plugins/htp/qnn/emulator.js';
import { hasPocl, POCL } from '../plugins/opencl/devices.js';
import { realModel } from '../support/real-model.js';

const path = await realModel('Q4_0');
const session = checkSession({ context: 4096, slots: 1, maxRows: 128, maxOutputs: 8, threads: 1, activations: 'f32' });

for (const [name, env, isThere] of [
  ['opencl', POCL, hasPocl],
  ['htp', htp.EMULATOR, htp.canEmulate],
  ['qnn', qnn.EMULATOR, qnn.canEmulate],
] as const) {
  test.skipIf(!path || !isThere)(`${name} passes`, async () => {
    const { layers } = await openModel(path);
    const backend = new PluginBackend(name, { env });
    onTestFinished(() => backend.close());
    const { errors, failure } = await compareLayer(backend, await backend.open(session), session, layers[29]);
    expect(failure).toBeUndefined();
    expect(errors.map(({ median }) => median > 0)).toEqual([true, true, true, true]);
  });
}

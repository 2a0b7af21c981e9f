// How far a back end is from the CPU in the check of real layers, for every layer of a model and not one of each kind.
//   npx tsx test/bench/layer-check.ts BACKEND MODEL [--activations f32] [--every N]
import { parseArgs } from 'node:util';
import { obstacleTo } from '../../agent/backend/backend.js';
import { checkSession, compareLayer, type Errors } from '../../agent/backend/layer-check.js';
import { PluginBackend } from '../../agent/backend/plugin/plugin-backend.js';
import { openModel } from '../../agent/model/model.js';

const { positionals, values } = parseArgs({
  allowPositionals: true,
  options: { activations: { type: 'string', default: 'int8' }, every: { type: 'string', default: '1' } },
});
const [name, path] = positionals;
const { layers, context } = await openModel(path);
const activations = values.activations === 'f32' ? 'f32' : 'int8';
const session = checkSession({ context, slots: 1, maxRows: 128, maxOutputs: 8, threads: 1, activations });
const backend = new PluginBackend(name);
const capabilities = await backend.open(session);
console.log(`${capabilities.device}\nlayer\tmedian\tworst\tvalue`);
for (const layer of layers) {
  const isEnd = layer.id === 0 || layer.id === layers.length - 1;
  if (obstacleTo(layer, capabilities) || !(isEnd || (layer.id - 1) % Number(values.every) === 0)) continue;
  const { errors, failure = '' } = await compareLayer(backend, capabilities, session, layer, layers);
  const most = (key: keyof Errors): string => `${(100 * Math.max(...errors.map((each) => each[key]))).toFixed(1)}%`;
  console.log([layer.name, most('median'), most('worst'), most('value'), failure].join('\t'));
}
await backend.close();

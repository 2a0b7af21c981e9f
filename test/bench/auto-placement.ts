// `auto` against fixed placements on the CPU and OpenCL, in alternating rounds. Exits with 1 if it is over 5% behind.
//
//     HEXLING_OPENCL_DEVICE=NAME npx tsx test/bench/auto-placement.ts [--model FILE] [--rounds N]
import { parseArgs } from 'node:util';
import { printTable } from '../../agent/cli/output.js';
import { openModel } from '../../agent/model/model.js';
import { DEFAULT_MIX } from '../../agent/placement/cost-model.js';
import { type Trial, TrialRunner } from '../../agent/tools/bench/trial.js';
import { median } from '../../agent/util/median.js';
import { realModel } from '../support/real-model.js';
import { CACHE } from '../support/requirements.js';
import { openStepper } from '../support/stepper.js';

const { values: flags } = parseArgs({
  options: { model: { type: 'string' }, rounds: { type: 'string', default: '3' } },
});
const model = await openModel(flags.model ?? (await realModel()) ?? process.exit(1), { context: 512 });
const stepper = await openStepper(model, { cacheFolder: `${CACHE}/plugins` });
const runner = new TrialRunner(stepper, { prefill: 32, decode: 12, depth: 0 }, model.vocabSize, true);
const placements = ['auto', 'cpu', 'opencl:head', `opencl:0-${(model.layers.length >> 1) - 2}`, 'opencl'];
const results = placements.map((placement) => ({ placement, ran: '', trials: [] as Trial[] }));

for (let round = 0; round < Number(flags.rounds); round++) {
  for (const result of results) {
    await stepper.place(result.placement);
    await runner.warmUp();
    result.trials.push(await runner.run());
    result.ran = [stepper.placement, stepper.prefillPlacement].filter(Boolean).join(', prompts ');
  }
}
await stepper.close();

const rows = results.map(({ placement, ran, trials }) => {
  const [prefill, decode] = (['prefill_tps', 'decode_tps'] as const).map((key) =>
    median(trials.map((each) => each[key])),
  );
  return {
    placement,
    ran,
    prefill,
    decode,
    seconds: DEFAULT_MIX.promptTokens / prefill + DEFAULT_MIX.outputTokens / decode,
  };
});
printTable([
  ['Placement', 'Prefill', 'Decode', 'Request, s', 'Ran as'],
  ...rows.map((row) => [row.placement, row.prefill.toFixed(1), row.decode.toFixed(1), row.seconds.toFixed(2), row.ran]),
]);
const behind = rows[0].seconds / Math.min(...rows.slice(1).map(({ seconds }) => seconds)) - 1;
console.log(`auto takes ${(100 * behind).toFixed(1)}% longer than the best fixed placement`);
if (behind > 0.05) process.exitCode = 1;

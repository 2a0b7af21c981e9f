/** `hexling plan`: the placement that `auto` would choose, and why the others lost. */
import type { Command } from 'commander';
import type { Prediction } from '../placement/cost-model.js';
import { formatPlacement, type PhasePlacement } from '../placement/notation.js';
import type { Placement } from '../placement/placement.js';
import type { PlanReport } from '../tools/plan.js';
import { addSessionOptions, type EngineFlags, engineOptionsFrom, jsonOption, wholeNumber } from './options.js';
import { printJson, printLine, printTable } from './output.js';

interface Flags extends EngineFlags {
  readonly profile?: string;
  readonly saveProfile?: string;
  readonly measure?: boolean;
  readonly promptTokens?: number;
  readonly outputTokens?: number;
  readonly memoryMb?: number;
  readonly json?: boolean;
}

const rounded = (value: number): number => Number(value.toPrecision(4));

function toJson({ model, problem, placement, prediction, alternatives, passedOver }: PlanReport): object {
  const entry = ({ decode, prefill }: Placement, speeds?: Prediction) => ({
    placement: formatPlacement(decode, model.layers),
    prefill_placement: formatPlacement(prefill, model.layers),
    prefill_tps: speeds ? rounded(speeds.prefillTps) : null,
    decode_tps: speeds ? rounded(speeds.decodeTps) : null,
  });
  return {
    ...entry(placement, prediction),
    kv_type: model.kvType,
    prompt_tokens: problem.mix.promptTokens,
    output_tokens: problem.mix.outputTokens,
    backends: Object.entries(problem.profile).map(([name, { device, emulated }]) => ({ name, device, emulated })),
    alternatives: alternatives.map(({ name, reason, ...lost }) => ({
      name,
      ...entry(lost.placement, lost.prediction),
      reason,
    })),
    passed_over: [...passedOver].map(([name, reason]) => ({ name, reason })),
  };
}

/** A row for each back end, and a column for each layer. */
function barRows(phase: string, placement: PhasePlacement): string[][] {
  return [...new Set(placement)].map((backend, row) => {
    const cells = placement.map((each) => (each === backend ? '█' : '·'));
    return [row === 0 ? phase : '', backend, `${cells[0]} ${cells.slice(1, -1).join('')} ${cells.at(-1)}`];
  });
}

function print({ model, problem, placement, prediction, alternatives, passedOver }: PlanReport): void {
  const [decode, prefill] = [placement.decode, placement.prefill].map((each) => formatPlacement(each, model.layers));
  const blocks = model.layers.length - 2;
  const bars =
    decode === prefill
      ? barRows('Layers', placement.decode)
      : [...barRows('Prefill', placement.prefill), ...barRows('Decode', placement.decode)];
  printTable([
    ['', '', `e ${'0'.padEnd(blocks - String(blocks - 1).length)}${blocks > 1 ? blocks - 1 : ''} h`],
    ...bars,
  ]);
  printLine();
  const { promptTokens, outputTokens } = problem.mix;
  const speeds = (of?: Prediction) => (of ? [of.prefillTps.toFixed(1), of.decodeTps.toFixed(1)] : ['', '']);
  printTable([
    ['Placement', decode],
    ...(decode === prefill ? [] : [['For prompts', prefill]]),
    ['Planned for', `${promptTokens} tokens of prompt and ${outputTokens} of answer`],
    ...Object.entries(problem.profile).map(([name, on]) => [name, on.emulated ? `${on.device} (emulated)` : on.device]),
    ...[...passedOver].map(([name, reason]) => [name, `not considered: ${reason}`]),
  ]);
  printLine();
  printTable(
    [
      ['Predicted tokens/s', 'Prefill', 'Decode', 'Why it lost'],
      ['this plan', ...speeds(prediction), ''],
      ...alternatives.map((lost) => [lost.name, ...speeds(lost.prediction), lost.reason]),
    ],
    [1, 2],
  );
}

export function register(program: Command): void {
  const command = program.command('plan').description('show the placement that auto would choose, and why');
  addSessionOptions(command)
    .option('--prompt-tokens <n>', 'of the request to plan for (default: 128)', wholeNumber(1, 1e7))
    .option('--output-tokens <n>', 'of its answer (default: 128)', wholeNumber(1, 1e7))
    .option('--memory-mb <n>', "plan within this much memory, as a policy's memory_mb does", wholeNumber(1))
    .option('--measure', 'time the back ends again, whatever is cached')
    .option('--profile <file>', 'plan from a saved profile, and measure nothing')
    .option('--save-profile <file>', 'write the profile there')
    .addOption(jsonOption())
    .action(async ({ profile, saveProfile, measure, promptTokens, outputTokens, memoryMb, ...flags }: Flags) => {
      const { reportPlan } = await import('../tools/plan.js');
      const report = await reportPlan({
        ...(await engineOptionsFrom(flags)),
        ...{ profilePath: profile, saveProfilePath: saveProfile, afresh: measure },
        ...{ promptTokens, outputTokens, memoryMb },
      });
      if (flags.json) printJson(toJson(report));
      else print(report);
    });
}

/** `hexling convert`: writes a GGUF file in one type, or in the mix that best fits a size. */
import { resolve } from 'node:path';
import { type Command, Option } from 'commander';
import { HexlingError } from '../errors.js';
import type { Converted } from '../model/convert/convert.js';
import { describeLeftOut } from '../model/convert/left-out.js';
import { DEFAULT_QUANT } from '../model/convert/recipes.js';
import type { JobOptions } from '../model/progress.js';
import { WEIGHT_TYPE_NAMES, type WeightType } from '../model/weight-types.js';
import type { Fitted } from '../tools/precision/fit-budget.js';
import {
  decimal,
  jsonOption,
  type ModelFlags,
  modelsFolderFrom,
  oneOf,
  optionWithVariable,
  stateDirOption,
  wholeNumber,
} from './options.js';
import { formatBytes, printJson, printLine } from './output.js';
import { withProgressBar } from './progress-bar.js';
import { readTextFile } from './text-input.js';

interface ConvertFlags extends ModelFlags {
  readonly out: string;
  readonly quant?: WeightType;
  readonly budgetMb?: number;
  readonly backend?: string;
  readonly calibration?: string;
  readonly threads?: number;
  readonly json?: boolean;
}

async function typesOfBackend(name: string): Promise<readonly WeightType[]> {
  const known = (await import('../backend/registry.js')).KNOWN_BACKENDS;
  const backend = known.get(name.toLowerCase());
  if (backend) return backend.weightTypes;
  throw new HexlingError(
    'usage',
    `there is no back end "${name}"; give --backend one of ${[...known.keys()].join(', ')}`,
  );
}

async function convert(spec: string, flags: ConvertFlags, job: JobOptions): Promise<Converted | Fitted> {
  const { out, budgetMb, backend, calibration, threads } = flags;
  if (budgetMb === undefined && (backend ?? calibration) !== undefined) {
    throw new HexlingError('usage', '--backend and --calibration steer the planner; add --budget-mb');
  }
  const weightTypes = backend === undefined ? undefined : await typesOfBackend(backend);
  const calibrationText = calibration === undefined ? undefined : await readTextFile(calibration);
  const { resolveSource } = await import('../model/resolve.js');
  const { path, name } = await resolveSource(spec, { ...job, folder: modelsFolderFrom(flags) });
  if (budgetMb === undefined) {
    const { convertModel } = await import('../model/convert/convert.js');
    return convertModel(path, out, flags.quant ?? DEFAULT_QUANT, { ...job, name });
  }
  const { fitToBudget } = await import('../tools/precision/fit-budget.js');
  const { convertProjector } = await import('../model/convert/projector.js');
  const fitted = await fitToBudget(path, out, Math.round(budgetMb * 1e6), {
    ...job,
    name,
    weightTypes,
    calibrationText,
    threads,
  });
  return { ...fitted, projector: await convertProjector(path, out, DEFAULT_QUANT, { ...job, name }) };
}

/** Lets Ctrl-C remove the gigabytes of half-written files first. A second one ends the process at once. */
async function interruptible<T>(work: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const interrupt = new AbortController();
  for (const name of ['SIGINT', 'SIGTERM']) process.once(name, () => interrupt.abort());
  try {
    return await work(interrupt.signal);
  } catch (error) {
    throw interrupt.signal.aborted ? new HexlingError('unavailable', 'interrupted; nothing was written') : error;
  }
}

function print(result: Converted | Fitted, { out, json }: ConvertFlags): void {
  const counts: Record<string, number> = {};
  for (const type of result.types.values()) counts[type] = (counts[type] ?? 0) + 1;
  const estimate = 'estimatedKlDivergence' in result ? result.estimatedKlDivergence : undefined;
  const { projector } = result;
  if (json) {
    const tensors = Object.fromEntries(result.types);
    printJson({
      path: resolve(out),
      file_bytes: result.bytes,
      mmproj: projector && { path: resolve(projector.path), file_bytes: projector.bytes },
      left_out: result.leftOut ?? [],
      types: counts,
      tensors,
      estimated_kl_divergence: estimate,
    });
    return;
  }
  const types = Object.entries(counts).map(([type, count]) => `${count} ${type}`);
  printLine(`${out}: ${formatBytes(result.bytes)}, tensors ${types.join(', ')}`);
  if (projector)
    printLine(`${projector.path}: ${formatBytes(projector.bytes)}, the vision tower; keep it beside the model`);
  const leftOut = describeLeftOut(result);
  if (leftOut) printLine(leftOut);
  if (estimate === undefined) return;
  printLine(
    `Estimated KL divergence ${estimate.toPrecision(2)}. This is an estimate: measure with \`hexling perplexity --against\`.`,
  );
}

export function register(program: Command): void {
  program
    .command('convert')
    .description('write a GGUF file from safetensors or another GGUF, in one type or fitted to a size')
    .argument(
      '<source>',
      'a folder of safetensors, a GGUF or whisper.cpp file, a name from the catalog, or hf:owner/repo',
    )
    .requiredOption('--out <file>', 'the new GGUF file')
    .addOption(
      new Option('--quant <type>', `the weight type (default: ${DEFAULT_QUANT})`)
        .argParser(oneOf(WEIGHT_TYPE_NAMES))
        .conflicts('budgetMb'),
    )
    .option(
      '--budget-mb <n>',
      "the file's largest size; each tensor's type follows from measured error",
      decimal(0, 1e9),
    )
    .option('--backend <name>', 'with a budget: keep to the types that this back end runs')
    .option('--calibration <file>', 'with a budget: text like that which the model will see')
    .addOption(optionWithVariable('--threads <n>', 'CPU threads for measuring').argParser(wholeNumber(1, 256)))
    .addOption(stateDirOption())
    .addOption(jsonOption())
    .action(async (source: string, flags: ConvertFlags) => {
      const work = (signal: AbortSignal) =>
        withProgressBar((onProgress) => convert(source, flags, { onProgress, signal }));
      print(await interruptible(work), flags);
    });
}

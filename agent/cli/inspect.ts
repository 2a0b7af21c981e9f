/** `hexling inspect`: a model's family, types, sizes and possible back ends. */

import type { Command } from 'commander';
import type { ModelOptions } from '../model/model.js';
import type { Inspection, LayerReport } from '../tools/inspect.js';
import {
  jsonOption,
  kvTypeOption,
  type ModelFlags,
  modelPathFrom,
  optionWithVariable,
  stateDirOption,
  wholeNumber,
} from './options.js';
import { type Cell, formatBytes, printJson, printLine, printNote, printTable } from './output.js';

/** Neighbours that read alike share a row. */
function layerRows(layers: readonly LayerReport[]): Cell[][] {
  const runs: { first: string; last: string; cells: string[] }[] = [];
  for (const { name, types, bytes, bytes_per_token, backends } of layers) {
    const cells = [types.join(' '), formatBytes(bytes), formatBytes(bytes_per_token), backends.join(' ')];
    const run = runs.at(-1);
    if (run && run.cells.join() === cells.join()) run.last = name;
    else runs.push({ first: name, last: name, cells });
  }
  return runs.map(({ first, last, cells }) => [first === last ? first : `${first}-${last}`, ...cells]);
}

function print(model: Inspection): void {
  const types = Object.entries(model.types).map(
    ([type, { tensors, bytes }]) => `${tensors} ${type} (${formatBytes(bytes)})`,
  );
  printTable([
    ['Name', model.name],
    ['Family', `${model.family}, ${model.layers.length - 2} blocks${model.has_mtp ? ' and an MTP block' : ''}`],
    ['Size', `${formatBytes(model.file_bytes)}, ${(model.parameters / 1e6).toFixed(1)} million parameters`],
    ['Tensors', types.join(', ')],
    [
      'Per token',
      `${formatBytes(model.bytes_per_token)} read, ${(100 * model.head_share).toFixed(1)}% of it in the output head`,
    ],
    ['Memory', `${formatBytes(model.memory_bytes)} with ${formatBytes(model.cache_bytes)} of ${model.kv_type} cache`],
    ['Context', `${model.context} tokens, of ${model.trained_context} at most`],
  ]);
  printLine();
  printTable([['Layers', 'Types', 'Size each', 'Per token', 'Can run on'], ...layerRows(model.layers)], [2, 3]);
  const obstacles = new Map(model.layers.toReversed().flatMap((layer) => Object.entries(layer.obstacles)));
  for (const [backend, obstacle] of obstacles) printLine(`${backend} cannot run every layer: ${obstacle}`);
  for (const warning of model.warnings) printNote(warning);
}

export function register(program: Command): void {
  program
    .command('inspect')
    .description("show a model's family, types, size, memory need and bytes per token by layer")
    .argument('<model>', 'a path, a name from the catalog, or hf:owner/repo[:quant]')
    .addOption(optionWithVariable('--context <n>', 'tokens for which to state the memory').argParser(wholeNumber(1)))
    .addOption(kvTypeOption())
    .addOption(stateDirOption())
    .addOption(jsonOption())
    .action(async (model: string, flags: ModelFlags & ModelOptions & { json?: boolean }) => {
      const { openModel } = await import('../model/model.js');
      const { inspectModel } = await import('../tools/inspect.js');
      const path = await modelPathFrom({ ...flags, model });
      (flags.json ? printJson : print)(inspectModel(await openModel(path, flags)));
    });
}

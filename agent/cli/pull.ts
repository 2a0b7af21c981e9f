/** `hexling pull`: fetches a model and prints its path, or lists the catalog. */
import type { Command } from 'commander';
import { HexlingError } from '../errors.js';
import { jsonOption, type ModelFlags, modelsFolderFrom, stateDirOption } from './options.js';
import { formatBytes, printJson, printLine, printNote, printTable } from './output.js';
import { withProgressBar } from './progress-bar.js';

interface PullFlags extends ModelFlags {
  readonly list?: boolean;
  readonly refresh?: boolean;
  readonly json?: boolean;
}

async function list({ json }: PullFlags): Promise<void> {
  const catalog = (await import('../model/catalog.js')).readCatalog();
  if (json) return printJson(catalog);
  const rows = catalog.map(({ name, quant, file_mb, memory_mb, license, about }) => [
    name,
    quant,
    formatBytes(1e6 * file_mb),
    formatBytes(1e6 * memory_mb),
    license,
    about,
  ]);
  printTable([['Name', 'Type', 'File', 'Memory', 'Licence', ''], ...rows], [2, 3]);
}

async function pull(model: string, flags: PullFlags): Promise<void> {
  const { resolveModel } = await import('../model/resolve.js');
  const { openModel } = await import('../model/model.js');
  const { hasVocabulary, loadTokenizer } = await import('../model/tokenizer/tokenizer.js');
  const folder = modelsFolderFrom(flags);
  const path = await withProgressBar((onProgress) =>
    resolveModel(model, { folder, onProgress, refresh: flags.refresh }),
  );
  // A file that cannot run is better found out now than at the first prompt.
  const { name, family, fileBytes, gguf, vocabSize } = await openModel(path);
  if (hasVocabulary(gguf.metadata)) loadTokenizer(gguf.metadata, vocabSize);
  const { findProjector } = await import('../model/vision/projector.js');
  const mmproj = await findProjector(path, ({ message }) => printNote(`It will run without images: ${message}`));
  if (flags.json) printJson({ path, name, family, file_bytes: fileBytes, mmproj });
  else printLine(path);
}

export function register(program: Command): void {
  program
    .command('pull')
    .description('fetch a model from Hugging Face and print its path')
    .argument('[model]', 'a name from the catalog, or hf:owner/repo[:quant]')
    .option('--list', 'show the catalog')
    .option('--refresh', 'ask the hub again and check every hash, even if the model is here')
    .addOption(stateDirOption())
    .addOption(jsonOption())
    .action((model: string | undefined, flags: PullFlags) => {
      if (flags.list) return list(flags);
      if (model === undefined)
        throw new HexlingError('usage', 'name the model to fetch; `hexling pull --list` shows some');
      return pull(model, flags);
    });
}

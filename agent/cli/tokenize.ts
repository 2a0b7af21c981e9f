/** `hexling tokenize`: the token ids of the text on stdin. */
import { buffer } from 'node:stream/consumers';
import type { Command } from 'commander';
import { decodeText } from '../util/text.js';
import { addModelOptions, jsonOption, type ModelFlags, modelPathFrom } from './options.js';
import { printJson, printLine, printNote } from './output.js';

async function tokenize(flags: ModelFlags & { readonly json?: boolean }): Promise<void> {
  const { readGgufMetadata } = await import('../model/gguf/reader.js');
  const { loadTokenizer } = await import('../model/tokenizer/tokenizer.js');
  const tokenizer = loadTokenizer(await readGgufMetadata(await modelPathFrom(flags)));
  if (process.stdin.isTTY) printNote('Type the text, then press Ctrl-D.');
  const ids = tokenizer.encode(decodeText(await buffer(process.stdin), 'Standard input'));
  if (flags.json) printJson(ids);
  else printLine(ids.join(' '));
}

export function register(program: Command): void {
  addModelOptions(program.command('tokenize'))
    .description('print the token ids of the text on stdin: no BOS, control tokens as text')
    .addOption(jsonOption())
    .action(tokenize);
}

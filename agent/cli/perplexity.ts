/** `hexling perplexity`: a model's quality on a text, and its distance from another file. */
import type { Command } from 'commander';
import type { PerplexityResult } from '../tools/perplexity.js';
import {
  addEngineOptions,
  type EngineFlags,
  engineOptionsFrom,
  jsonOption,
  modelPathFrom,
  wholeNumber,
} from './options.js';
import { printJson, printNote, printTable } from './output.js';
import { readTextFile } from './text-input.js';

interface Flags extends EngineFlags {
  readonly file: string;
  readonly against?: string;
  readonly windows?: number;
  readonly json?: boolean;
}

function toJson(result: PerplexityResult): object {
  return {
    perplexity: result.perplexity,
    standard_error: result.standardError,
    kl_divergence: result.against?.klDivergence ?? null,
    top1_agreement: result.against?.top1Agreement ?? null,
    against_perplexity: result.against?.perplexity ?? null,
    scored_tokens: result.scoredTokens,
    windows: result.windows,
    context: result.context,
    kv_type: result.kvType,
    placement: result.placement,
  };
}

function toTable({ against, ...result }: PerplexityResult): string[][] {
  const comparison = against && [
    ['reference perplexity', against.perplexity.toFixed(4)],
    ['KL divergence', against.klDivergence.toFixed(6)],
    ['top-1 agreement', `${(100 * against.top1Agreement).toFixed(1)}%`],
  ];
  return [
    ['perplexity', `${result.perplexity.toFixed(4)} ± ${result.standardError.toFixed(4)}`],
    ...(comparison ?? []),
    ['scored tokens', `${result.scoredTokens}, in ${result.windows} × ${result.context}`],
    ['placement', result.placement],
  ];
}

async function perplexity(flags: Flags): Promise<void> {
  const text = await readTextFile(flags.file);
  const { measurePerplexity } = await import('../tools/perplexity.js');
  const result = await measurePerplexity({
    ...(await engineOptionsFrom(flags)),
    text,
    maxWindows: flags.windows,
    againstPath: flags.against === undefined ? undefined : await modelPathFrom({ ...flags, model: flags.against }),
    onProgress: (done, windows) => printNote(`window ${done} of ${windows}`),
  });
  if (flags.json) printJson(toJson(result));
  else printTable(toTable(result));
}

export function register(program: Command): void {
  addEngineOptions(program.command('perplexity'))
    .description("measure a model's quality on a text, in windows of --context tokens (512 by default)")
    .requiredOption('--file <path>', 'UTF-8 text')
    .option('--against <model>', 'a reference for KL divergence and top-1 agreement, such as the unquantized file')
    .option('--windows <n>', 'stop after this many windows', wholeNumber(1))
    .addOption(jsonOption())
    .action(perplexity);
}

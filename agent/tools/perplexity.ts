/**
 * Perplexity by llama-perplexity's method, and the distance from a reference model on the same tokens.
 * The text is cut into windows of one context, each read afresh, and only a window's second half is scored.
 * Two models run in step, so no more than a few rows of logits exist at a time.
 */

import { argmax, klDivergence, logSumExp } from '../engine/logits.js';
import { HexlingError } from '../errors.js';
import { type Model, openModel } from '../model/model.js';
import type { KvType } from '../model/ops.js';
import { loadTokenizer } from '../model/tokenizer/tokenizer.js';
import type { LoadOptions } from '../runtime/loaded-model.js';
import { Reader } from './reader.js';

const DEFAULT_WINDOW = 512;
/** The shortest window with a token to score. */
const SHORTEST_WINDOW = 3;
const ROWS_PER_STEP = 32;

export interface PerplexityOptions extends Omit<LoadOptions, 'chunk' | 'maxOutputs'> {
  readonly modelPath: string;
  readonly text: string;
  /** Tokens in a window. */
  readonly context?: number;
  /** Of the model. The reference keeps 16 bits. */
  readonly kvType?: KvType;
  readonly maxWindows?: number;
  /** The reference, usually the unquantized file. It runs on `cpu`. */
  readonly againstPath?: string;
  readonly onProgress?: (windowsDone: number, windows: number) => void;
}

export interface Comparison {
  /** The reference's own. */
  readonly perplexity: number;
  /** The mean of KL(reference ‖ model), in nats. */
  readonly klDivergence: number;
  /** The share of tokens at which both find the same token likeliest. */
  readonly top1Agreement: number;
}

export interface PerplexityResult {
  readonly perplexity: number;
  readonly standardError: number;
  readonly scoredTokens: number;
  readonly windows: number;
  readonly context: number;
  readonly kvType: KvType;
  readonly placement: string;
  readonly against?: Comparison;
}

/** Running sums over the scored tokens. */
class Scores {
  count = 0;
  private surprise = 0;
  private surpriseSquared = 0;
  private referenceSurprise = 0;
  private divergence = 0;
  private agreements = 0;

  add(target: number, logits: Float32Array, reference?: Float32Array): void {
    const best = argmax(logits);
    const surprise = logSumExp(logits, logits[best]) - logits[target];
    this.count++;
    this.surprise += surprise;
    this.surpriseSquared += surprise ** 2;
    if (!reference) return;
    const referenceBest = argmax(reference);
    this.referenceSurprise += logSumExp(reference, reference[referenceBest]) - reference[target];
    this.divergence += klDivergence(reference, logits);
    if (best === referenceBest) this.agreements++;
  }

  get perplexity(): number {
    return Math.exp(this.surprise / this.count);
  }

  get standardError(): number {
    const variance = this.surpriseSquared / this.count - (this.surprise / this.count) ** 2;
    return this.perplexity * Math.sqrt(Math.max(0, variance) / Math.max(1, this.count - 1));
  }

  get comparison(): Comparison {
    return {
      perplexity: Math.exp(this.referenceSurprise / this.count),
      klDivergence: this.divergence / this.count,
      top1Agreement: this.agreements / this.count,
    };
  }
}

/** Whole windows only. Where the model wants BOS, it takes the place of each window's first token. */
function cutIntoWindows(model: Model, { text, maxWindows = Infinity }: PerplexityOptions): number[][] {
  const { context } = model;
  const tokenizer = loadTokenizer(model.gguf.metadata, model.vocabSize);
  const ids = tokenizer.withBos(tokenizer.encodeParts([text], maxWindows * context));
  if (ids.length < context) {
    const message = `the text has ${ids.length} tokens, fewer than one window of ${context}; give a longer text or a smaller --context`;
    throw new HexlingError('invalid_request', message);
  }
  return Array.from({ length: Math.min(maxWindows, Math.floor(ids.length / context)) }, (_, index) => {
    const window = ids.slice(index * context, (index + 1) * context);
    if (tokenizer.addsBos) window[0] = ids[0];
    return window;
  });
}

async function openReference(path: string, model: Model): Promise<Model> {
  const reference = await openModel(path, { context: model.context });
  const [ours, theirs] = [model, reference].map(({ gguf }) => gguf.metadata.strings('tokenizer.ggml.tokens'));
  // Converters name padding and mark control tokens differently, so a few spellings may differ.
  let differing = 0;
  for (let id = 0; id < Math.min(ours.length, theirs.length); id++) if (ours.at(id) !== theirs.at(id)) differing++;
  if (reference.vocabSize === model.vocabSize && differing <= 0.01 * ours.length) return reference;
  const message = `${path} has another vocabulary than ${model.gguf.path}; compare two files of the same model`;
  throw new HexlingError('invalid_request', message);
}

async function scoreWindow(window: number[], readers: Reader[], vocabSize: number, scores: Scores): Promise<void> {
  const firstScored = Math.floor(window.length / 2);
  // The last token is only ever a target.
  for (let start = 0; start < window.length - 1; start += ROWS_PER_STEP) {
    const end = Math.min(start + ROWS_PER_STEP, window.length - 1);
    const scored = Math.max(0, end - Math.max(start, firstScored));
    const outputs: Float32Array[] = [];
    for (const reader of readers)
      outputs.push((await reader.read(window, start, end, scored, { promptRows: end - start })).output);
    for (let row = 0; row < scored; row++) {
      const [logits, reference] = outputs.map((output) => output.subarray(row * vocabSize, (row + 1) * vocabSize));
      scores.add(window[end - scored + row + 1], logits, reference);
    }
  }
}

export async function measurePerplexity(options: PerplexityOptions): Promise<PerplexityResult> {
  let model = await openModel(options.modelPath, options);
  if (options.context === undefined && model.context > DEFAULT_WINDOW) {
    model = await openModel(options.modelPath, { ...options, context: DEFAULT_WINDOW });
  }
  if (model.context < SHORTEST_WINDOW) {
    throw new HexlingError('usage', `a context of ${model.context} scores no token; give ${SHORTEST_WINDOW} or more`);
  }
  const windows = cutIntoWindows(model, options);
  const reference = options.againstPath === undefined ? undefined : await openReference(options.againstPath, model);

  const loadOptions = { ...options, chunk: ROWS_PER_STEP, maxOutputs: ROWS_PER_STEP };
  const readers = [await Reader.open(model, loadOptions)];
  try {
    if (reference)
      readers.push(await Reader.open(reference, { ...loadOptions, placement: 'cpu', prefillPlacement: undefined }));
    const scores = new Scores();
    for (const [index, window] of windows.entries()) {
      await scoreWindow(window, readers, model.vocabSize, scores);
      options.onProgress?.(index + 1, windows.length);
    }
    const { placement, prefillPlacement } = readers[0].loaded.status();
    return {
      perplexity: scores.perplexity,
      standardError: scores.standardError,
      scoredTokens: scores.count,
      windows: windows.length,
      context: model.context,
      kvType: model.kvType,
      placement: prefillPlacement ?? placement,
      against: reference && scores.comparison,
    };
  } finally {
    await Promise.all(readers.map(({ loaded }) => loaded.close()));
  }
}

/** The metadata under an architecture's prefix. It remembers what was read, so that the rest can be refused. */
import { HexlingError } from '../../errors.js';
import { quoted } from '../gguf/format.js';
import { damaged, type Metadata } from '../gguf/metadata.js';

/** Keys that published files carry and that say nothing about the arithmetic of our families. */
const DESCRIPTIVE = new Set([
  'vocab_size',
  'tensor_data_layout',
  'attention.layer_norm_epsilon',
  'rope.scaling.finetuned',
  'rope.scaling.original_context_length',
]);

/** Keys of features that we lack, with the values that turn each off. */
const NEUTRAL = new Map<string, readonly (number | boolean)[]>([
  ['expert_count', [0]],
  ['expert_used_count', [0]],
  ['expert_group_count', [0]],
  ['expert_group_used_count', [0]],
  ['nextn_predict_layers', [0]],
  ['n_deepstack_layers', [0]],
  ['pooling_type', [0]],
  ['use_parallel_residual', [false]],
  ['attn_logit_softcapping', [0]],
  ['final_logit_softcapping', [0]],
  ['attention.causal', [true]],
  ['attention.clamp_kqv', [0]],
  ['attention.max_alibi_bias', [0]],
  ['rope.scaling.factor', [0, 1]],
  ['rope.scaling.yarn_ext_factor', [1]],
  ['rope.scaling.yarn_log_multiplier', [0]],
]);

/** Far above any real model's dimensions, and low enough that a damaged one cannot size an allocation. */
const MAX_COUNT = 2 ** 20;

export function unsupported(path: string, feature: string): HexlingError {
  return new HexlingError(
    'unsupported_model',
    `${path}: ${feature}, which Hexling does not implement; use another model`,
  );
}

export class Settings {
  private readonly read = new Set<string>();

  constructor(
    private readonly metadata: Metadata,
    private readonly prefix: string,
  ) {}

  get path(): string {
    return this.metadata.path;
  }

  has(key: string): boolean {
    return this.metadata.has(this.prefix + key);
  }

  /** Accepts a key whose value makes no difference. */
  ignore(key: string): void {
    this.read.add(key);
  }

  string(key: string, fallback?: string): string {
    return this.metadata.string(this.use(key), fallback);
  }

  boolean(key: string, fallback?: boolean): boolean {
    return this.metadata.boolean(this.use(key), fallback);
  }

  numbers(key: string): ArrayLike<number> {
    return this.metadata.numbers(this.use(key));
  }

  /** A whole number from `least` to `most`. */
  count(key: string, fallback?: number, least = 1, most = MAX_COUNT): number {
    if (this.isList(key)) throw unsupported(this.path, `${this.prefix}${key} is given layer by layer`);
    const value = this.metadata.integer(this.use(key), fallback);
    if (value < least || value > most) throw this.invalid(key, `is ${value}, outside ${least} to ${most}`);
    return value;
  }

  /** A `count` that may also be given block by block, and then may be 0. */
  countOfBlock(key: string, block: number, fallback?: number): number {
    if (!this.isList(key)) return this.count(key, fallback);
    const value = this.numbers(key)[block];
    if (value === undefined) throw this.invalid(key, `has no entry for block ${block}`);
    if (Number.isInteger(value) && value >= 0 && value <= MAX_COUNT) return value;
    throw this.invalid(key, `is ${value} for block ${block}, outside 0 to ${MAX_COUNT}`);
  }

  isList(key: string): boolean {
    return this.metadata.get(this.prefix + key)?.type === 'array';
  }

  number(key: string, fallback?: number): number {
    return this.metadata.number(this.use(key), fallback);
  }

  positive(key: string, fallback?: number): number {
    const value = this.number(key, fallback);
    if (value <= 0) throw this.invalid(key, `is ${value}, and must be above 0`);
    return value;
  }

  invalid(key: string, fault: string): HexlingError {
    return damaged(this.path, `metadata ${this.prefix}${key} ${fault}`);
  }

  /** Refuses what no family code has read: among `keys`, or else anywhere under the prefix. */
  refuseUnread(keys?: readonly string[]): void {
    for (const [name, { value }] of this.metadata) {
      const key = name.slice(this.prefix.length);
      if (!name.startsWith(this.prefix) || this.read.has(key) || DESCRIPTIVE.has(key)) continue;
      if (keys && !keys.includes(key)) continue;
      if (NEUTRAL.get(key)?.includes(typeof value === 'boolean' ? value : Number(value))) continue;
      throw unsupported(this.path, `metadata ${quoted(name)} asks for a feature`);
    }
  }

  private use(key: string): string {
    this.read.add(key);
    return this.prefix + key;
  }
}

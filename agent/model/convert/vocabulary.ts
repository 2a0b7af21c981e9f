/** A vocabulary as the converter reads it, before it is padded and given its special tokens. */

export interface Token {
  readonly id: number;
  readonly text: string;
  readonly type: number;
  readonly score?: number;
}

export interface Vocabulary {
  /** `tokenizer.ggml.model`: byte-level BPE, or SentencePiece by scores or by merges. */
  readonly model: 'gpt2' | 'llama' | 'gemma4';
  /** `tokenizer.ggml.pre`: the name of the pattern that splits text before merging. */
  readonly pre: string;
  /** Whether byte-level BPE normalizes text to NFC first. */
  readonly nfc?: boolean;
  readonly tokens: readonly Token[];
  readonly merges?: readonly string[];
  readonly addSpacePrefix?: boolean;
}

/** The sampling settings that a model's publisher recommends, as GGUF and generation_config.json name them. */

export const SAMPLING_PREFIX = 'general.sampling.';

export const SAMPLING_KEYS = {
  temperature: { gguf: 'temp', config: 'temperature' },
  topK: { gguf: 'top_k', config: 'top_k' },
  topP: { gguf: 'top_p', config: 'top_p' },
  minP: { gguf: 'min_p', config: 'min_p' },
  repeatPenalty: { gguf: 'penalty_repeat', config: 'repetition_penalty' },
  repeatLastN: { gguf: 'penalty_last_n', config: 'penalty_last_n' },
  presencePenalty: { gguf: 'penalty_present', config: 'presence_penalty' },
  frequencyPenalty: { gguf: 'penalty_freq', config: 'frequency_penalty' },
} as const;

/** Tokens that the model should never write, such as the ends of an image. */
export const SUPPRESSED_KEY = 'tokenizer.ggml.suppress_tokens';

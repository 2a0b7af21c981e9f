/** Answers a prompt. What it has as audio is transcribed first, and the model reads that as text. */
import { readFile } from 'node:fs/promises';
import { HexlingError } from '../../errors.js';
import { logprobsOf } from '../../protocol/logprobs.js';
import type { DoneMessage } from '../../protocol/messages.js';
import { audioPartsOf, imagePartsOf, type PromptMessage } from '../../protocol/prompt.js';
import { type Answer, generate, type NamedRequest } from '../models/generate.js';
import { chatMessagesOf, replyOptionsOf, toolCallMessageOf } from './reply-options.js';
import { after, type Run, tenths } from './run.js';
import { answerTranscribe } from './transcribe.js';

function generationRequestOf(prompt: PromptMessage, { defaults, fingerprint }: Run): Omit<NamedRequest, 'prompt'> {
  return {
    model: prompt.model,
    promptCacheKey: prompt.prompt_cache_key || undefined,
    ...replyOptionsOf(prompt),
    maxTokens: prompt.max_completion_tokens ?? prompt.max_tokens,
    truncates: prompt.truncation === 'auto',
    answerTokens: defaults.max_tokens,
    textLogprobs: prompt.logprobs ? (prompt.top_logprobs ?? 0) : undefined,
    temperature: prompt.temperature,
    topK: prompt.top_k,
    topP: prompt.top_p,
    minP: prompt.min_p,
    repeatPenalty: prompt.repeat_penalty,
    repeatLastN: prompt.repeat_last_n,
    presencePenalty: prompt.presence_penalty,
    frequencyPenalty: prompt.frequency_penalty,
    logitBias: prompt.logit_bias && new Map(Object.entries(prompt.logit_bias).map(([id, bias]) => [Number(id), bias])),
    // So that a second run, after a crash or on another board, continues the text that the client has already seen.
    seed: prompt.seed ?? (fingerprint ? Number.parseInt(fingerprint.slice(0, 8), 16) : undefined),
    stop: prompt.stop,
  };
}

function doneOf({ heading }: Run, answer: Answer, hearingMs: number): DoneMessage {
  const { text, reasoning, toolCalls, finishReason, model, promptTokens, tokens, reasoningTokens, timings } = answer;
  const { drafted = 0, accepted = 0 } = answer.speculation ?? {};
  return {
    ...heading,
    text,
    ...(reasoning && { reasoning_content: reasoning }),
    ...(toolCalls && { tool_calls: toolCalls.map(toolCallMessageOf) }),
    ...(answer.textLogprobs && { logprobs: logprobsOf(answer.textLogprobs) }),
    ...(answer.truncatedMessages && { truncated_messages: answer.truncatedMessages }),
    finish_reason: finishReason,
    model,
    ...(answer.sha256 && { model_sha256: answer.sha256 }),
    usage: {
      prompt_tokens: promptTokens.length,
      completion_tokens: tokens.length,
      total_tokens: promptTokens.length + tokens.length,
      ...(answer.cachedTokens && { prompt_tokens_details: { cached_tokens: answer.cachedTokens } }),
      ...((drafted || reasoningTokens) && {
        completion_tokens_details: {
          accepted_prediction_tokens: accepted,
          rejected_prediction_tokens: drafted - accepted,
          ...(reasoningTokens && { reasoning_tokens: reasoningTokens }),
        },
      }),
    },
    timings: {
      queue_ms: tenths(timings.queueMs),
      ...(timings.imageMs !== undefined && { image_ms: tenths(timings.imageMs) }),
      first_token_ms: tenths(timings.firstTokenMs && timings.firstTokenMs + hearingMs),
      prefill_tps: tenths(timings.prefillTps),
      decode_tps: tenths(timings.decodeTps),
      total_ms: tenths(timings.totalMs + hearingMs),
    },
  };
}

async function picturesOf(prompt: PromptMessage, { mediumOf }: Run): Promise<Map<string, Uint8Array>> {
  const pictures = new Map<string, Uint8Array>();
  for (const sha256 of new Set(imagePartsOf(prompt).map(({ url }) => url))) {
    const medium = mediumOf(sha256);
    pictures.set(sha256, medium instanceof Uint8Array ? medium : await readFile(medium.path));
  }
  return pictures;
}

export async function answerChat(prompt: PromptMessage, run: Run): Promise<DoneMessage> {
  const since = performance.now();
  let hearingMs = 0;
  const transcripts: string[] = [];
  for (const { data: audio, language } of audioPartsOf(prompt)) {
    const heard = await answerTranscribe(
      { audio, language },
      { ...run, job: after(hearingMs, run.job), listeners: {} },
    );
    transcripts.push(heard.text);
    hearingMs = performance.now() - since;
  }
  const latest = prompt.messages?.at(-1)?.content;
  const isSpoken = Array.isArray(latest) && latest.some(({ type }) => type === 'input_audio');
  // A model that is asked nothing makes up a question.
  if (isSpoken && transcripts.at(-1) === '' && !run.job.signal?.aborted) {
    throw new HexlingError('invalid_request', 'No speech was heard in the audio. Check the microphone, and ask again.');
  }
  const answer = await generate(run.models, {
    ...generationRequestOf(prompt, run),
    prompt: { messages: chatMessagesOf(prompt, transcripts, await picturesOf(prompt, run)) },
    ...after(hearingMs, run.job),
    onText: run.listeners.onText,
    onReasoning: run.listeners.onReasoning,
  });
  return { ...doneOf(run, answer, hearingMs), ...(transcripts.length > 0 && { transcripts }) };
}

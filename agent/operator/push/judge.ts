/** Measures a model on the operator's machine, before any device is told of it. */
import { open, readFile } from 'node:fs/promises';
import { openEngine } from '../../engine/engine.js';
import { namesColour, PROMPT_TOKENS, type Probe, probe, SENTENCES } from '../../engine/probe.js';
import { readAppendedGguf, readGguf } from '../../model/gguf/reader.js';
import { openModel } from '../../model/model.js';
import type { Task } from '../../model/task.js';
import { hasVocabulary, loadTokenizer } from '../../model/tokenizer/tokenizer.js';
import { readVocabulary, TOKEN_TYPE } from '../../model/tokenizer/vocabulary.js';
import { packagePath } from '../../util/package-path.js';
import { sum } from '../../util/sum.js';

const SAMPLE_TOKENS = 96;
/** docs/updates.md has the figures of sound and damaged models. */
const MOST_BITS_PER_BYTE = 1.5;
const MOST_WRONG_LETTERS = 0.4;
const PLAIN = { placement: 'cpu', parallel: 1, speculation: 'off' } as const;
const BLANK = Buffer.alloc(128 * 1024);

export interface Judgement {
  readonly probes: Probe[];
  /** Of a vision model. */
  readonly namesColour?: boolean;
  /** What was measured, for people. */
  readonly finding: string;
  readonly makesSense: boolean;
}

async function measure(modelPath: string, tokens?: number[], context = tokens?.length): Promise<Probe> {
  const engine = await openEngine({ ...PLAIN, modelPath, context, mmproj: false });
  return probe(engine, tokens).finally(() => engine.close());
}

/** In bits per byte of text, which unlike perplexity does not depend on the vocabulary. */
async function judgeChat(path: string): Promise<Judgement> {
  const { gguf, vocabSize, trainedContext } = await openModel(path);
  const tokenizer = loadTokenizer(gguf.metadata, vocabSize);
  const text = await readFile(packagePath('models/check.txt'), 'utf8');
  const tokens = tokenizer.withBos(tokenizer.encode(text)).slice(0, Math.min(SAMPLE_TOKENS, trainedContext));
  const measured = await measure(path, tokens);
  // With long RoPE, a device computes other figures if its context is over the original one.
  const original = gguf.metadata.number(
    `${gguf.metadata.string('general.architecture')}.rope.scaling.original_context_length`,
    trainedContext,
  );
  const hasLongRope = gguf.tensors.has('rope_factors_long.weight') && original < trainedContext;
  const atLongContext = hasLongRope ? [await measure(path, tokens, original + 1)] : [];
  const bytes = sum(tokens.slice(PROMPT_TOKENS).map((token) => tokenizer.bytesOf(token).length));
  const bits = sum(measured.figures) / Math.LN2 / bytes;
  const finding = `needs ${bits.toFixed(2)} bits per byte of plain English, and a sound model under ${MOST_BITS_PER_BYTE}`;
  return { probes: [measured, ...atLongContext], finding, makesSense: bits < MOST_BITS_PER_BYTE };
}

async function judgeEmbedder(path: string): Promise<Judgement> {
  const measured = await measure(path);
  const count = SENTENCES.length;
  const cosine = (a: number, b: number): number => measured.figures[a * count + b];
  const matched = SENTENCES.filter((_, own) =>
    SENTENCES.every((_, other) => other >> 1 === own >> 1 || cosine(own, other) < cosine(own, own ^ 1)),
  ).length;
  const finding = `finds the paraphrase of ${matched} of ${count} sentences`;
  return { probes: [measured], finding, makesSense: matched >= count - 1 };
}

async function judgeListener(path: string): Promise<Judgement> {
  const measured = await measure(path);
  const [wrong] = measured.figures;
  const finding = `gets ${Math.round(100 * wrong)}% of a spoken English sentence's letters wrong`;
  return { probes: [measured], finding, makesSense: wrong <= MOST_WRONG_LETTERS };
}

/** As an unfinished download leaves it. A model may bear a little of that and still pass the sample. */
export async function blankTensorOf(path: string): Promise<string | undefined> {
  const gguf = await readGguf(path);
  const types = hasVocabulary(gguf.metadata) ? readVocabulary(gguf.metadata).types : [];
  const piece = Buffer.alloc(BLANK.length);
  const file = await open(path);
  try {
    for (const { name, offset, bytes, shape } of gguf.tensors.values()) {
      // A vocabulary may have rows of zeros: padding at its end, and reserved tokens that were never trained.
      const isByToken = /^(token_embd|output)\.weight/.test(name);
      const checked = isByToken ? 0.95 * bytes : bytes;
      const isReserved = (at: number): boolean =>
        isByToken && types[Math.floor(at / (bytes / shape[1]))] !== TOKEN_TYPE.normal;
      for (let at = 0; at + piece.length <= checked; at += piece.length) {
        await file.read(piece, 0, piece.length, offset + at);
        if (piece.equals(BLANK) && !(isReserved(at) && isReserved(at + piece.length - 1))) return name;
      }
    }
  } finally {
    await file.close();
  }
}

const JUDGES: Readonly<Record<Task, (path: string) => Promise<Judgement>>> = {
  chat: judgeChat,
  embed: judgeEmbedder,
  transcribe: judgeListener,
};

async function judgeSight(modelPath: string, mmproj: string | undefined, ofText: Judgement): Promise<Judgement> {
  const engine = await openEngine({ ...PLAIN, modelPath, mmproj });
  const sees = await namesColour(engine).finally(() => engine.close());
  if (!ofText.makesSense) return { ...ofText, namesColour: sees };
  const finding = sees ? `${ofText.finding}, and names the colour of a picture` : 'cannot name the colour of a picture';
  return { ...ofText, namesColour: sees, finding, makesSense: sees };
}

/** `mmproj` is a vision model's second file, unless that is appended to the first. */
export async function judge(path: string, task: Task, mmproj?: string): Promise<Judgement> {
  const ofText = await JUDGES[task](path);
  const hasTower = Boolean(mmproj ?? (await readAppendedGguf(await readGguf(path))));
  const judgement = hasTower ? await judgeSight(path, mmproj, ofText) : ofText;
  const blank = (await blankTensorOf(path)) ?? (mmproj && (await blankTensorOf(mmproj)));
  if (!blank || !judgement.makesSense) return judgement;
  return { ...judgement, finding: `has ${BLANK.length} zero bytes in a row in ${blank}`, makesSense: false };
}

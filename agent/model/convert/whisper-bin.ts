/** whisper.cpp's `ggml-NAME.bin`, presented as the GGUF model that it will become. The format is not GGUF, and has no index. */
import { type FileHandle, open } from 'node:fs/promises';
import { basename } from 'node:path';
import { sizeOf } from '../disk.js';
import { Cursor, readFully } from '../gguf/cursor.js';
import { quoted, valueCount } from '../gguf/format.js';
import { damaged, ggufValue } from '../gguf/metadata.js';
import { escapeBytes } from '../tokenizer/byte-pair.js';
import { storedBytes, WEIGHT_TYPE_NAMES, WEIGHT_TYPES } from '../weight-types.js';
import { VOCABULARY_SIZES } from '../whisper/tokens.js';
import { unsupported } from './config.js';
import { type ModelSource, readRows, type StoredTensor } from './source.js';
import { checkSizes, type StatedSizes, whisperKeys, whisperTensors } from './whisper.js';

const MAGIC = 'lmgg';
/** Three counts, four dimensions and a name. */
const MOST_RECORD_BYTES = 28 + 256;
const MOST_BLOCKS = 256;
/** The thousands of the file's type: the version of GGML's quantized blocks, which changed in May 2023. */
const BLOCKS_VERSION = 2;

/** Old files of language models have the same magic, so the vocabulary's size behind it decides. */
function startsWhisperBin(start: Buffer): boolean {
  return (
    start.length >= 8 && start.toString('latin1', 0, 4) === MAGIC && VOCABULARY_SIZES.includes(start.readInt32LE(4))
  );
}

function readSizes(cursor: Cursor): StatedSizes {
  const [, vocabSize, audioRows, width, heads, encoderBlocks, context, , decoderHeads, decoderBlocks, bands, type] =
    Array.from({ length: 12 }, () => cursor.u32());
  if (type % 1000 > 1 && Math.floor(type / 1000) !== BLOCKS_VERSION) {
    throw unsupported(cursor.path, 'the quantization that whisper.cpp had before May 2023', 'fetch a newer file');
  }
  if (Math.max(encoderBlocks, decoderBlocks) > MOST_BLOCKS) throw damaged(cursor.path, 'it claims too many blocks');
  const feedForward = 4 * width;
  return {
    vocabSize,
    audioRows,
    width,
    heads,
    feedForward,
    encoderBlocks,
    context,
    decoderHeads,
    decoderBlocks,
    bands,
  };
}

/** The mel filters before it are a formula, which the front end has. */
function readVocabulary(cursor: Cursor): string[] {
  cursor.skip(4 * cursor.u32() * cursor.u32());
  const tokens: string[] = [];
  for (let left = cursor.u32(); left > 0; left--) {
    if (tokens.length > Math.max(...VOCABULARY_SIZES)) throw damaged(cursor.path, 'it claims too many tokens');
    const start = cursor.skip(cursor.u32());
    tokens.push(escapeBytes(cursor.window.subarray(start, cursor.offset)));
  }
  return tokens;
}

/** Each is its rank, its name's length, its type, its dimensions, its name and its data, to the end of the file. */
async function readTensors(file: FileHandle, { path, fileBytes, position }: Cursor, most: number) {
  const tensors = new Map<string, StoredTensor>();
  for (let at = position, count = 0; at < fileBytes && count <= most; count++) {
    const record = Buffer.alloc(MOST_RECORD_BYTES);
    await readFully(file, path, record.subarray(0, fileBytes - at), at);
    const [rank, nameBytes, typeId] = [0, 4, 8].map((offset) => record.readUInt32LE(offset));
    const end = 12 + 4 * rank + nameBytes;
    if (rank < 1 || rank > 4 || end > record.length) throw damaged(path, `byte ${at} does not start a tensor`);
    const name = record.toString('utf8', 12 + 4 * rank, end);
    const shape = Array.from({ length: rank }, (_, axis) => record.readUInt32LE(12 + 4 * axis));
    const type = WEIGHT_TYPE_NAMES.find((each) => WEIGHT_TYPES[each].id === typeId);
    if (!type) throw unsupported(path, `the weight type ${typeId} of ${quoted(name)}`, 'use an F16, Q8_0 or Q5 file');
    tensors.set(name, { name, type, shape, path, offset: at + end });
    if (shape[0] % WEIGHT_TYPES[type].blockValues !== 0) throw damaged(path, `${quoted(name)} has broken blocks`);
    at += end + storedBytes(type, valueCount(shape));
    if (at > fileBytes) throw damaged(path, `it is truncated: ${quoted(name)} ends at byte ${at} of ${fileBytes}`);
  }
  return tensors;
}

async function readSource(file: FileHandle, path: string): Promise<ModelSource> {
  const cursor = new Cursor(file, path, (await file.stat()).size);
  const sizes = await cursor.record(() => readSizes(cursor));
  const tokens = checkSizes(path, sizes);
  const text = (await cursor.record(() => readVocabulary(cursor))).slice(0, tokens.end);
  if (text.length < tokens.end) throw damaged(path, `it has ${text.length} of ${tokens.end} text tokens`);
  const wanted = whisperTensors(sizes);
  const stored = await readTensors(file, cursor, wanted.length);
  const tensors = wanted.map(({ gguf: name, openai, shape }) => {
    const found = stored.get(openai);
    const fits = found && valueCount(found.shape) === valueCount(shape) && found.shape.at(-1) === shape.at(-1);
    if (!fits) throw damaged(path, `tensor ${openai} is missing, or is not ${shape.join(' × ')}`);
    const tensor = { ...found, name, shape };
    return { ...tensor, stored: () => readRows(tensor) };
  });
  const name = ggufValue.string(basename(path, '.bin').replace(/^ggml-/, 'whisper-'));
  const keys = { ...(await whisperKeys(sizes, tokens, text)), 'general.name': name };
  return { metadata: new Map(Object.entries(keys)), tensors };
}

/** Undefined for a file of another kind. */
export async function whisperBinSource(path: string): Promise<ModelSource | undefined> {
  if ((await sizeOf(path)) === undefined) return undefined;
  const file = await open(path);
  try {
    const { buffer, bytesRead } = await file.read(Buffer.alloc(8), 0, 8, 0);
    return startsWhisperBin(buffer.subarray(0, bytesRead)) ? await readSource(file, path) : undefined;
  } finally {
    await file.close();
  }
}

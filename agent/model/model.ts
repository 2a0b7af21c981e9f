/** Opens a GGUF model as a list of layers. Only the header and the small vectors are read; matrices stay in the file. */

import { basename } from 'node:path';
import { HexlingError } from '../errors.js';
import { bertLayers } from './families/bert.js';
import { Block, type Dimensions, type Family, type Source } from './families/block.js';
import { embeddingTable, embedLayer, headLayer, type Mtp, mtpLayers, normLayer } from './families/ends.js';
import { type Architecture, FAMILIES, type FamilyName, familyOf } from './families/index.js';
import { type Pooling, readPooling } from './families/pooling.js';
import { readRotation, trainedContext } from './families/rope.js';
import { Settings, unsupported } from './families/settings.js';
import { Tensors } from './families/tensors.js';
import { DRAFT_TENSORS, ENCODER_KEYS, ENCODER_TENSORS } from './gguf/ollama.js';
import { type GgufFile, readGguf } from './gguf/reader.js';
import { defineLayer } from './layer.js';
import type { KvType, Layer } from './ops.js';
import { type Task, taskOf } from './task.js';
import { readWhisper, type Whisper } from './whisper/layers.js';

export const DEFAULT_CONTEXT = 4096;

const MAX_HEADS = 4096;
const MAX_HEAD_SIZE = 4096;

export interface Model {
  readonly name: string;
  readonly family: Architecture;
  readonly task: Task;
  readonly gguf: GgufFile;
  readonly fileBytes: number;
  /** Of the residual stream. */
  readonly width: number;
  /** Logits per row. The table may be padded past the tokenizer's last token. */
  readonly vocabSize: number;
  /** The largest `context` that can be asked for. */
  readonly trainedContext: number;
  readonly context: number;
  readonly kvType: KvType;
  /** Indexed by id: the embedding, the blocks, the head. */
  readonly layers: readonly Layer[];
  readonly mtp?: Mtp;
  /** Of an embedding model, whose head gives rows of `width` and no logits. */
  readonly pooling?: Pooling;
  /** Of a speech model, whose `layers` are its parts in a row. */
  readonly whisper?: Whisper;
  /** Lines for the operator about parts of the file that the model runs without. */
  readonly warnings: readonly string[];
}

export interface ModelOptions {
  /** Positions per sequence. By default 4,096, or the model's own limit if that is smaller. */
  readonly context?: number;
  /** The elements of the KV caches; `f16` by default. */
  readonly kvType?: KvType;
}

function readDimensions(settings: Settings, norm: 'norm' | 'norm_rms', block = 0): Dimensions {
  const width = settings.count('embedding_length');
  const heads = settings.count('attention.head_count', undefined, 1, MAX_HEADS);
  const kvHeads = settings.countOfBlock('attention.head_count_kv', block, heads);
  if (kvHeads > 0 && heads % kvHeads !== 0)
    throw settings.invalid('attention.head_count_kv', `does not divide ${heads} heads`);
  const headSize = settings.count('attention.key_length', Math.floor(width / heads), 2, MAX_HEAD_SIZE);
  if (settings.count('attention.value_length', headSize) !== headSize) {
    throw unsupported(settings.path, 'attention.value_length differs from attention.key_length');
  }
  const epsilon = settings.positive(`attention.layer_${norm}_epsilon`);
  const feedForward = settings.countOfBlock('feed_forward_length', block);
  return { width, feedForward, heads, kvHeads, headSize, epsilon };
}

function chooseContext(
  settings: Settings,
  wanted?: number,
  family?: Family,
): Pick<Model, 'context' | 'trainedContext'> {
  // A sliding window changes nothing while the context fits inside it, so a family without one takes it as a limit.
  const window = (!family?.hasWindows && settings.count('attention.sliding_window', 0, 0, 2 ** 32)) || Infinity;
  const limit = Math.min(trainedContext(settings), window);
  const context = wanted ?? Math.min(DEFAULT_CONTEXT, limit);
  if (!Number.isInteger(context) || context < 1) {
    throw new HexlingError('usage', `the context is ${context}; give a whole number of tokens from 1 to ${limit}`);
  }
  if (context > limit) {
    const reason = limit === window ? 'has an attention window of' : 'was trained for';
    const message = `${settings.path} ${reason} ${limit} tokens, not ${context}; use a context of ${limit} or less`;
    throw new HexlingError('context_exceeded', message);
  }
  return { context, trainedContext: limit };
}

/** Drafting is optional, so a faulty MTP block costs only itself. */
function readMtp({ draftBlock }: Family, block: Block, id: number): Pick<Model, 'mtp' | 'warnings'> {
  try {
    return { mtp: draftBlock && mtpLayers(block, draftBlock, id), warnings: [] };
  } catch (error) {
    if (!(error instanceof HexlingError)) throw error;
    return { warnings: [`running without the MTP block: ${error.message}`] };
  }
}

function buildLayers(family: Family, source: Source, task: Task): Pick<Model, 'layers' | 'mtp' | 'warnings'> {
  const { settings, tensors, width } = source;
  const stored = settings.count('block_count');
  const blocks = stored - (family.draftBlock ? settings.count('nextn_predict_layers', 0, 0, stored - 1) : 0);
  const plain = [(family.embed ?? embedLayer)(source)];
  for (let index = 0; index < blocks; index++) {
    const block = new Block({ ...source, ...readDimensions(settings, 'norm_rms', index) }, index);
    plain.push(defineLayer(index + 1, String(index), width, family.block(block)));
  }
  plain.push((task === 'embed' ? normLayer : (family.head ?? headLayer))(source, plain.length));
  const layers = family.exceeds16Bits ? plain.map((layer) => ({ ...layer, exceeds16Bits: true })) : plain;
  if (blocks === stored) return { layers, warnings: [] };
  // The model itself never runs these blocks, so nothing in them can change its result.
  tensors.ignoreBlocks(blocks, stored);
  return { layers, ...readMtp(family, new Block(source, blocks), layers.length) };
}

function buildEncoder(source: Source): Pick<Model, 'layers' | 'warnings'> {
  if (source.settings.boolean('attention.causal', false))
    throw unsupported(source.settings.path, 'it is a causal BERT');
  return { layers: bertLayers(source), warnings: [] };
}

/** What differs between kinds of model. */
type Body = Omit<Model, 'name' | 'family' | 'task' | 'gguf' | 'fileBytes' | 'kvType'>;

type Opened = Pick<Source, 'settings' | 'tensors' | 'kvType'>;

/** Its context is part of how it decodes, so a context that is meant for the device's other models does not bind it. */
function whisperBody({ settings, tensors, kvType }: Opened): Body {
  const whisper = readWhisper(settings, tensors, kvType);
  const { width, vocabSize, context } = whisper.sizes;
  const layers = Object.values(whisper.layers).flat();
  return { width, vocabSize, context, trainedContext: context, layers, whisper, warnings: [] };
}

async function textBody(gguf: GgufFile, family: FamilyName | 'bert', opened: Opened, context?: number): Promise<Body> {
  const { settings, tensors } = opened;
  const task = taskOf(gguf.metadata);
  const dimensions = readDimensions(settings, family === 'bert' ? 'norm' : 'norm_rms');
  const contexts = chooseContext(settings, context, family === 'bert' ? undefined : FAMILIES[family]);
  const rotation = await readRotation(settings, tensors, dimensions.headSize, contexts.context);
  await tensors.readScalars();
  const source = { ...dimensions, ...opened, rotation, context: contexts.context };
  const built = family === 'bert' ? buildEncoder(source) : buildLayers(FAMILIES[family], source, task);
  const pooled = task === 'embed' && readPooling(gguf.metadata, settings);
  return { width: dimensions.width, vocabSize: embeddingTable(source).rows, ...contexts, ...built, ...pooled };
}

/** Parts that the text never passes through. Returns the warnings. */
function leaveOutInnerParts({ path, metadata }: GgufFile, { settings, tensors }: Opened): string[] {
  for (const name of metadata.keys()) {
    const key = name.slice(name.indexOf('.') + 1);
    if (ENCODER_KEYS.test(key)) settings.ignore(key);
  }
  const encoders = `running without the image or audio encoder inside ${path}; images need an mmproj file`;
  const draft = `running without the MTP block of ${path}, which is in Ollama's older form`;
  return [...(tensors.ignore(ENCODER_TENSORS) ? [encoders] : []), ...(tensors.ignore(DRAFT_TENSORS) ? [draft] : [])];
}

export async function openModel(path: string, options: ModelOptions = {}): Promise<Model> {
  const gguf = await readGguf(path, taskOf);
  const [family, task] = [familyOf(gguf.metadata), taskOf(gguf.metadata)];
  if (gguf.tensors.size === 0) {
    throw new HexlingError('invalid_model', `${gguf.path} holds only a vocabulary; use a file that has the weights`);
  }
  const settings = new Settings(gguf.metadata, `${family}.`);
  // A mixture of experts lacks the usual tensors too; name the cause, not that symptom.
  settings.refuseUnread(['expert_count']);
  const tensors = new Tensors(gguf);
  const { kvType = 'f16' } = options;
  const opened = { settings, tensors, kvType };
  const body = family === 'whisper' ? whisperBody(opened) : await textBody(gguf, family, opened, options.context);
  const warnings = [...body.warnings, ...leaveOutInnerParts(gguf, opened)];
  settings.refuseUnread();
  tensors.refuseUntaken();
  await tensors.fillVectors();
  const name = gguf.metadata.string('general.name', '') || basename(gguf.path, '.gguf');
  return { name, family, task, gguf, fileBytes: gguf.fileBytes, kvType, ...body, warnings };
}

/** What a model is given to find the peaks of its values: mixed text, plain and as a chat. */
import { readFile } from 'node:fs/promises';
import type { Sample } from '../../backend/peaks.js';
import { loadChatTemplate } from '../../model/chat-template.js';
import { graphOf } from '../../model/graph.js';
import type { Model } from '../../model/model.js';
import type { Layer } from '../../model/ops.js';
import { hasVocabulary, loadTokenizer, type Tokenizer } from '../../model/tokenizer/tokenizer.js';
import { packagePath } from '../../util/package-path.js';
import type { PlacedModel } from '../resolve-settings.js';
import { pictureCourse } from './picture.js';
import { speechCourse } from './speech.js';

/** Gives a layer's output for a sample. */
export type Through = (layer: Layer, sample: Sample) => Promise<Float32Array>;

export interface Course {
  /** Of the longest sequence. */
  readonly length: number;
  /** Takes the layers through their samples, up to `lastId` at least. */
  run(through: Through, lastId: number): Promise<void>;
}

const LONGEST_TEXT = 512;
const WORDS_AFTER_IMAGE = 32;
const STAND_IN_TOKENS = 256;

/** Control tokens can have larger values than any word. */
function asChat({ gguf }: Model, tokenizer: Tokenizer, paragraphs: readonly string[]): number[] {
  const messages = paragraphs.map((content, index) => ({ role: index % 2 ? 'assistant' : 'user', content }));
  try {
    return tokenizer.withBos(tokenizer.encodeParts(loadChatTemplate(gguf.metadata, tokenizer).render(messages)));
  } catch {
    // A model whose template is missing or broken still continues text.
    return tokenizer.withEnds(tokenizer.encode(paragraphs.join('\n\n')));
  }
}

async function textsFor(model: Model): Promise<number[][]> {
  if (!hasVocabulary(model.gguf.metadata)) {
    return [Array.from({ length: STAND_IN_TOKENS }, (_, at) => (at * 100_003) % model.vocabSize)];
  }
  const tokenizer = loadTokenizer(model.gguf.metadata, model.vocabSize);
  const paragraphs = (await readFile(packagePath('models/calibration.txt'), 'utf8')).trim().split('\n\n');
  const plain = (text: string): number[] => tokenizer.withEnds(tokenizer.encode(text));
  if (!graphOf(model.layers).causal) return paragraphs.map((text) => plain(text).slice(0, model.context));
  const half = paragraphs.length >> 1;
  const texts = [plain(paragraphs.slice(0, half).join('\n\n')), asChat(model, tokenizer, paragraphs.slice(half))];
  return texts.map((ids) => ids.slice(0, LONGEST_TEXT));
}

export async function courseFor(model: PlacedModel): Promise<Course> {
  if (model.tower) return pictureCourse(model.tower);
  const texts = await textsFor(model);
  if (model.whisper) return speechCourse(model.whisper, texts[0]);
  // A further sequence, in which the picture's rows take the place of the words after the first.
  const image = await model.sampleImage?.();
  const imageAt = (texts.flat().length + 1) * model.width;
  if (image)
    texts.push([...new Array(image.length / model.width).fill(texts[0][0]), ...texts[0].slice(0, WORDS_AFTER_IMAGE)]);
  const rows = {
    positions: Int32Array.from(texts.flatMap((ids) => [...ids.keys()])),
    tokens: Int32Array.from(texts.flat()),
    skipsFirst: graphOf(model.layers).causal,
  };
  return {
    length: Math.max(...texts.map(({ length }) => length)),
    async run(through, lastId) {
      let input: Float32Array = new Float32Array(0);
      for (const layer of model.layers.slice(0, lastId + 1)) {
        input = await through(layer, { ...rows, input });
        if (image && layer.id === 0) input.set(image, imageAt);
      }
    },
  };
}

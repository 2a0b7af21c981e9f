/** Where a prompt's images lie among its tokens, the rows that stand there, and the positions that follow from them. */
import { HexlingError } from '../../errors.js';
import type { Size } from '../../model/media/picture-file.js';
import type { Part } from '../../model/tokenizer/special-tokens.js';
import type { Tokenizer } from '../../model/tokenizer/tokenizer.js';
import type { Layout } from '../../model/vision/layout.js';
import type { MediaSpan } from '../kv-cache.js';
import type { ChatMessage, Image } from '../types.js';

/** An image whose header has been read. */
export interface MeasuredImage {
  readonly file: Uint8Array;
  /** Equal keys mean equal rows. */
  readonly key: string;
  readonly size: Size;
  readonly layout: Layout;
  /** Its rows, over all its tiles. */
  readonly tokens: number;
}

/** A request's images, and the token that stands for each of their rows. */
export interface Measured {
  readonly images: ReadonlyMap<Image, MeasuredImage>;
  readonly placeholder: number;
}

export function imagesIn(messages: readonly ChatMessage[]): Image[] {
  return messages.flatMap(({ parts = [] }) => parts.filter((part) => typeof part !== 'string'));
}

function inOrder(messages: readonly ChatMessage[], { images }: Measured): MeasuredImage[] {
  return imagesIn(messages).map((image) => images.get(image) as MeasuredImage);
}

/** The template has written one placeholder for each image. This gives each its full length, and its frame. */
export function expandImages(
  parts: readonly Part[],
  messages: readonly ChatMessage[],
  measured: Measured,
  tokenizer: Tokenizer,
): Part[] {
  const [images, { placeholder }] = [inOrder(messages, measured), measured];
  const written = parts.filter((part) => part === placeholder).length;
  if (written !== images.length) {
    const cause = `the model's chat template has places for ${written} of the ${images.length} images`;
    throw new HexlingError('invalid_request', `${cause}; put images in messages of the user`);
  }
  const spell = (piece: string | number): Part[] =>
    typeof piece === 'string' ? [...tokenizer.special.control.split(piece)] : new Array(piece).fill(placeholder);
  let next = 0;
  return parts.flatMap((part) => (part === placeholder ? images[next++].layout.spelling.flatMap(spell) : part));
}

export class PromptImages {
  readonly images: readonly MeasuredImage[];
  /** One for each image, from its first row to its last. */
  readonly spans: MediaSpan[] = [];
  /** By key. They stay for as long as the request, so that a prefill after a fault needs no tower. */
  readonly rows = new Map<string, Float32Array>();
  /** By index in the prompt. */
  private readonly places = new Map<number, { image: MeasuredImage; row: number }>();

  constructor(messages: readonly ChatMessage[], measured: Measured, tokens: readonly number[]) {
    this.images = inOrder(messages, measured);
    const indices = tokens.flatMap((token, index) => (token === measured.placeholder ? index : []));
    for (const image of this.images) {
      const own = indices.splice(0, image.tokens);
      for (const [row, index] of own.entries()) this.places.set(index, { image, row });
      this.spans.push({ start: own[0], end: own[own.length - 1] + 1, key: image.key });
    }
  }

  get hasGrid(): boolean {
    return this.images.some(({ layout }) => layout.grid);
  }

  /** What the model reads in place of that token's embedding, if it is part of an image. */
  embeddingAt(index: number): Float32Array | undefined {
    const place = this.places.get(index);
    if (!place) return undefined;
    const rows = this.rows.get(place.image.key) as Float32Array;
    const width = rows.length / place.image.tokens;
    return rows.subarray(place.row * width, (place.row + 1) * width);
  }

  /** Time, row and column. An image on a grid takes as many positions as its longer side has tokens. */
  coordinatesAt(index: number): [number, number, number] {
    let saved = 0;
    for (const [at, { start, end }] of this.spans.entries()) {
      const { grid } = this.images[at].layout;
      if (!grid || index < start) continue;
      const [first, within] = [start - saved, index - start];
      if (index < end) return [first, first + Math.floor(within / grid.width), first + (within % grid.width)];
      saved += end - start - Math.max(grid.width, grid.height);
    }
    return [index - saved, index - saved, index - saved];
  }
}

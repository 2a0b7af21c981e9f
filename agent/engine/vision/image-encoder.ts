/** Turns requests' images into rows, one request at a time, and remembers the latest rows by the image's content. */
import { subtle } from 'node:crypto';
import { HexlingError } from '../../errors.js';
import type { Size } from '../../model/media/picture-file.js';
import { Pictures } from '../../model/media/pictures.js';
import { layoutOf } from '../../model/vision/layout.js';
import { Patches } from '../../model/vision/patches.js';
import type { Tower } from '../../model/vision/tower.js';
import type { Runner } from '../../runtime/runner.js';
import { sum } from '../../util/sum.js';
import { FairQueue } from '../fair-queue.js';
import type { Sequence } from '../sequence.js';
import type { Image } from '../types.js';
import type { MeasuredImage, PromptImages } from './prompt-images.js';
import { encodeTile } from './tower-runner.js';

interface Encoded {
  readonly size: Size;
  readonly rows: Float32Array;
}

interface Job {
  readonly sender?: string;
  readonly ended: boolean;
  run(): Promise<void>;
}

export interface ImageEncoderOptions {
  /** Rows that are remembered. */
  readonly keptRows: number;
  /** Requests that may hold rows of their own at once. The others wait, with only their files. */
  readonly mostHolders: number;
}

/** Says which image is at fault, where there are several. */
function naming(index: number, count: number): (error: unknown) => never {
  return (error) => {
    if (count === 1 || !(error instanceof HexlingError) || !error.message.startsWith('the picture ')) throw error;
    throw new HexlingError(error.code, error.message.replace('the picture', `picture ${index + 1}`));
  };
}

export class ImageEncoder {
  /** Images since the model was loaded. */
  readonly counts = { encoded: 0, reused: 0 };
  private readonly pictures = new Pictures();
  /** The one that was used longest ago first. */
  private readonly kept = new Map<string, Encoded>();
  private readonly queue = new FairQueue<Job>();
  private readonly holders = new Set<Promise<unknown>>();
  private current?: Job;
  private looping = false;

  constructor(
    private readonly tower: Tower,
    private readonly runner: Runner,
    private readonly options: ImageEncoderOptions,
  ) {}

  get load(): { running: number; queued: number } {
    return { running: this.current?.ended === false ? 1 : 0, queued: this.queue.items.length };
  }

  /** Reads only headers. Requests with different `cacheKey`s share no rows. */
  async measure(images: readonly Image[], cacheKey?: string): Promise<Map<Image, MeasuredImage>> {
    const measured = new Map<Image, MeasuredImage>();
    for (const [index, image] of images.entries()) {
      const { data: file, detail = 'low' } = image;
      const digest = Buffer.from(await subtle.digest('SHA-256', file)).toString('hex');
      const key = JSON.stringify([digest, detail, cacheKey]);
      const size =
        this.kept.get(key)?.size ??
        (await this.pictures.measure(file, this.runner.backends.closed).catch(naming(index, images.length)));
      const layout = layoutOf(this.tower, size, detail);
      const tokens = sum(layout.spelling.filter((piece) => typeof piece === 'number'));
      measured.set(image, { file, key, size, layout, tokens });
    }
    return measured;
  }

  /** Gives the prompt its rows and calls `onReady`, or ends the sequence. */
  encode(sequence: Sequence, prompt: PromptImages, onReady: () => void): void {
    const ending = new AbortController();
    const ended = sequence.result.catch(() => {}).then(() => ending.abort());
    const { closed } = this.runner.backends;
    closed.addEventListener('abort', () => sequence.fail(closed.reason), { signal: ending.signal });
    const run = async (): Promise<void> => {
      const holding: Promise<unknown> = ended.then(() => this.holders.delete(holding));
      this.holders.add(holding);
      try {
        closed.throwIfAborted();
        await sequence.seeing(() => this.fill(prompt, ending.signal));
        onReady();
      } catch (error) {
        sequence.fail(error);
      }
    };
    // A second question about a frame waits for no other frame.
    if (prompt.images.every(({ key }) => this.kept.has(key))) return void run();
    this.queue.add({
      sender: sequence.sender,
      get ended() {
        return sequence.ended;
      },
      run,
    });
    if (!this.looping) void this.loop();
  }

  close(): Promise<void> {
    return this.pictures.stop();
  }

  private async loop(): Promise<void> {
    this.looping = true;
    while (this.queue.items.length > 0) {
      while (this.holders.size >= this.options.mostHolders) await Promise.race(this.holders);
      this.current = this.queue.take();
      await this.current?.run();
      this.current = undefined;
    }
    this.looping = false;
  }

  private async fill({ images, rows }: PromptImages, signal: AbortSignal): Promise<void> {
    // These first, as a new image could push them out.
    for (const image of images) {
      const known = this.kept.get(image.key);
      if (known) rows.set(image.key, this.keep(image, known.rows));
    }
    for (const [index, image] of images.entries()) {
      if (rows.has(image.key)) this.counts.reused++;
      else rows.set(image.key, this.keep(image, await this.see(image, signal).catch(naming(index, images.length))));
    }
  }

  private async see({ file, layout, tokens }: MeasuredImage, signal: AbortSignal): Promise<Float32Array> {
    const { tower } = this;
    const rows = new Float32Array(tokens * tower.outputWidth);
    let done = 0;
    for (const { width, height, tiles } of layout.views) {
      const pixels = await this.pictures.decode(file, { width, height }, signal);
      for (const tile of tiles) {
        const patches = new Patches(tower, tile, { pixels, width });
        await encodeTile(this.runner, patches, rows.subarray(done * tower.outputWidth), signal);
        done += patches.count / tower.merge ** 2;
      }
    }
    this.counts.encoded++;
    return rows;
  }

  private keep({ key, size }: MeasuredImage, rows: Float32Array): Float32Array {
    this.kept.delete(key);
    this.kept.set(key, { size, rows });
    let spare =
      this.options.keptRows * this.tower.outputWidth - sum([...this.kept.values()].map((each) => each.rows.length));
    for (const [oldest, { rows: freed }] of this.kept) {
      if (spare >= 0) break;
      this.kept.delete(oldest);
      spare += freed.length;
    }
    return rows;
  }
}

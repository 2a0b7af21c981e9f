/** Runs Whisper on one window: the encoder a layer at a time, then the decoder a token at a time. A fault costs a few steps. */
import { recycleOutput } from '../../../backend/output-buffer.js';
import { runsWhole } from '../../../model/layer.js';
import type { Layer } from '../../../model/ops.js';
import { floatToHalf } from '../../../model/quant/half.js';
import { AUDIO_ROWS, TAPS, type Whisper } from '../../../model/whisper/layers.js';
import { unfold } from '../../../model/whisper/unfold.js';
import { type Batch, batchOf, everyRow } from '../../../runtime/batch.js';
import type { SlotLengths } from '../../../runtime/layer-mover.js';
import { stepUntil } from '../../../runtime/pass.js';
import type { Runner } from '../../../runtime/runner.js';

/** Of the layers in which a row needs no other. */
const CHUNK_ROWS = 128;

/** What the decoder's one slot holds. It is cheap to make again, so it does not move with its layers. */
export class DecoderState implements SlotLengths {
  tokens: readonly number[] = [];
  /** How many blocks have the window's keys and values. */
  filled = 0;

  computed(): number {
    return this.tokens.length;
  }

  lose(): void {
    [this.tokens, this.filled] = [[], 0];
  }

  outdate(): void {
    this.lose();
  }
}

/** Each of `rows` is a key and a value, which go to the two halves of `cache` from `at` on. */
function storeHalves(rows: Float32Array, width: number, cache: Uint16Array, at: number): void {
  for (let part = 0; part * width < rows.length; part++) {
    const to = (part & 1) * (cache.length >> 1) + at + (part >> 1) * width;
    for (let column = 0; column < width; column++) cache[to + column] = floatToHalf(rows[part * width + column]);
  }
}

function audioBatch({ id, inputWidth }: Layer, input: Float32Array, firstPosition = 0): Batch {
  const count = input.length / inputWidth;
  const [zeros, outputs] = [new Int32Array(count), everyRow(count)];
  const positions = outputs.map((row) => firstPosition + row);
  return { slots: zeros, tokens: zeros, positions, outputs, input, part: [id, id], promptRows: count, draws: 0 };
}

/** Its buffers serve every window: fresh ones would be a hundred megabytes of garbage each time. */
export class WhisperRunner {
  /** The encoder's output for the window, before its last norm. */
  readonly heard: Float32Array;
  private readonly unfolded: Float32Array;
  /** One block's keys and then its values, as 16-bit floats. Shared, so that the CPU's thread needs no copy. */
  private readonly halves: Uint16Array;
  private signal?: AbortSignal;

  constructor(
    private readonly runner: Runner,
    private readonly whisper: Whisper,
    private readonly state: DecoderState,
  ) {
    const { width, bands } = whisper.sizes;
    this.heard = new Float32Array(AUDIO_ROWS * width);
    this.unfolded = new Float32Array(TAPS * Math.max(CHUNK_ROWS * width, (2 * CHUNK_ROWS + 1) * bands));
    this.halves = new Uint16Array(new SharedArrayBuffer(4 * AUDIO_ROWS * width));
  }

  /** Starts a window. `signal` ends this call and those to `logits` after it. */
  async hear(features: Float32Array, signal?: AbortSignal): Promise<void> {
    this.signal = signal;
    this.state.lose();
    for (let row = 0; row < AUDIO_ROWS; row += CHUNK_ROWS) await this.convolve(features, row);
    for (const layer of this.whisper.layers.encoder) {
      const step = (runsWhole(layer) ? AUDIO_ROWS : CHUNK_ROWS) * layer.inputWidth;
      for (let at = 0; at < this.heard.length; at += step) {
        this.keep(await this.through(layer, this.heard.subarray(at, at + step)), at);
      }
    }
  }

  /** After the last of `tokens`. Those that the slot has read already are not read again. */
  logits(tokens: readonly number[]): Promise<Float32Array> {
    const { runner, state } = this;
    const { cross, decoder } = this.whisper.layers;
    return this.until(async () => {
      if (state.filled < cross.length) return this.fill(state.filled);
      const start = tokens.findIndex((token, at) => token !== state.tokens[at] || at === tokens.length - 1);
      const part = [decoder[0].id, decoder[decoder.length - 1].id] as const;
      const result = await runner.run({ ...batchOf(tokens, start, tokens.length, 1), part, promptRows: 0 });
      if (result) state.tokens = [...tokens];
      return result?.output;
    });
  }

  /** A chunk of rows needs twice as many frames of the first convolution, and the one before them. */
  private async convolve(features: Float32Array, row: number): Promise<void> {
    const [widen, downsample] = this.whisper.layers.convolutions;
    const { bands, width } = this.whisper.sizes;
    const room = (layer: Layer, rows: number) => this.unfolded.subarray(0, rows * layer.inputWidth);
    const [first, count] = [2 * row - 1, Math.min(CHUNK_ROWS, AUDIO_ROWS - row)];
    const narrow = unfold({ values: features, channels: bands, first: 0 }, first, 1, room(widen, 2 * count + 1));
    const values = await this.through(widen, narrow, 0, row === 0);
    const wide = unfold({ values, channels: width, first }, 2 * row, 2, room(downsample, count));
    recycleOutput(values);
    this.keep(await this.through(downsample, wide, row), row * width);
  }

  private keep(output: Float32Array, at: number): void {
    this.heard.set(output, at);
    recycleOutput(output);
  }

  /** With `readmits`, a back end that is out of quarantine gets its layers back first. */
  private through(layer: Layer, input: Float32Array, firstPosition = 0, readmits = false): Promise<Float32Array> {
    return this.until(async () => {
      await this.runner.settle(readmits);
      return (await this.runner.run(audioBatch(layer, input, firstPosition)))?.output;
    });
  }

  /** Gives a block of the decoder the window's keys and values, and no tokens. */
  private async fill(block: number): Promise<undefined> {
    const { runner, heard, halves } = this;
    const [{ cross, decoder }, { width }] = [this.whisper.layers, this.whisper.sizes];
    for (let at = 0; at < heard.length; at += CHUNK_ROWS * width) {
      const result = await runner.run(audioBatch(cross[block], heard.subarray(at, at + CHUNK_ROWS * width)));
      if (!result) return;
      storeHalves(result.output, width, halves, at);
      recycleOutput(result.output);
    }
    const ops = [new Uint8Array(0), new Uint8Array(halves.buffer)].map(
      (bytes) => ({ elementType: 'f16', bytes }) as const,
    );
    if (await runner.restore(decoder[1 + block], 0, { length: 0, ops })) this.state.filled++;
  }

  private until(step: () => Promise<Float32Array | undefined>): Promise<Float32Array> {
    return stepUntil(this.runner.backends, this.signal, step);
  }
}

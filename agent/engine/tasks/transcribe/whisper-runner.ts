/** Runs Whisper on one window: the encoder a layer at a time, then the decoder a token at a time. A fault costs a few steps. */
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import type { LayerState } from '../../../backend/backend.js';
import { outputWidth } from '../../../model/layer.js';
import { WINDOW_FRAMES } from '../../../model/media/log-mel.js';
import type { Layer } from '../../../model/ops.js';
import { floatToHalf } from '../../../model/quant/half.js';
import { AUDIO_ROWS, TAPS, type WhisperLayers } from '../../../model/whisper/layers.js';
import { type Batch, batchOf, everyRow } from '../../../runtime/batch.js';
import type { SlotLengths } from '../../../runtime/layer-mover.js';
import type { Runner } from '../../../runtime/runner.js';

/** A step that is shorter than this holds up nobody. */
const LEAST_YIELD_MS = 20;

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

/** A convolution's input, as [channel][tap] for every other frame from `first` on. Beyond the ends are zeros. */
function unfold(frameAt: (frame: number) => Float32Array, channels: number, first: number): Float32Array {
  const rows = new Float32Array(AUDIO_ROWS * channels * TAPS);
  for (let row = 0; row < AUDIO_ROWS; row++) {
    for (let tap = 0; tap < TAPS; tap++) {
      const frame = first + 2 * row + tap - 1;
      if (frame < 0 || frame >= WINDOW_FRAMES) continue;
      const values = frameAt(frame);
      for (let channel = 0; channel < channels; channel++)
        rows[(row * channels + channel) * TAPS + tap] = values[channel];
    }
  }
  return rows;
}

function rowOf(values: Float32Array, width: number, row: number): Float32Array {
  return values.subarray(row * width, (row + 1) * width);
}

/** From rows of a key and a value to the state of a block that has read no token yet. */
function crossState(rows: Float32Array): LayerState {
  const halves = new Uint16Array(rows.length);
  const width = rows.length / AUDIO_ROWS / 2;
  for (let half = 0; half < 2 * AUDIO_ROWS; half++) {
    const to = ((half & 1) * AUDIO_ROWS + (half >> 1)) * width;
    for (let at = 0; at < width; at++) halves[to + at] = floatToHalf(rows[half * width + at]);
  }
  const ops = [new Uint8Array(0), new Uint8Array(halves.buffer)].map(
    (bytes) => ({ elementType: 'f16', bytes }) as const,
  );
  return { length: 0, ops };
}

function audioBatch({ id }: Layer, input: Float32Array): Batch {
  const [zeros, rows] = [new Int32Array(AUDIO_ROWS), everyRow(AUDIO_ROWS)];
  const part = [id, id] as const;
  return { slots: zeros, tokens: zeros, positions: rows, outputs: rows, input, part, promptRows: AUDIO_ROWS, draws: 0 };
}

export class WhisperRunner {
  /** The encoder's output for the window, before its last norm. */
  heard: Float32Array = new Float32Array(0);

  constructor(
    private readonly runner: Runner,
    private readonly layers: WhisperLayers,
    private readonly state: DecoderState,
    private readonly signal: AbortSignal,
  ) {}

  async hear(features: Float32Array): Promise<void> {
    const [widen, downsample] = this.layers.convolutions;
    const [bands, width] = [widen.inputWidth / TAPS, outputWidth(widen)];
    const through = (layer: Layer, input: Float32Array): Promise<Float32Array> =>
      this.until(async () => {
        await this.runner.settle(layer === widen);
        return (await this.runner.run(audioBatch(layer, input)))?.output;
      });
    this.state.lose();
    // The even frames and then the odd ones, as a run has room for half of them.
    const halves: Float32Array[] = [];
    const featuresAt = (frame: number) => rowOf(features, bands, frame);
    for (const first of [0, 1]) halves.push(await through(widen, unfold(featuresAt, bands, first)));
    const widenedAt = (frame: number) => rowOf(halves[frame & 1], width, frame >> 1);
    this.heard = await through(downsample, unfold(widenedAt, width, 0));
    for (const block of this.layers.encoder) this.heard = await through(block, this.heard);
  }

  /** After the last of `tokens`. Those that the slot has read already are not read again. */
  logits(tokens: readonly number[]): Promise<Float32Array> {
    const { runner, state } = this;
    const { cross, decoder } = this.layers;
    return this.until(async () => {
      if (state.filled < cross.length) return this.fill(state.filled);
      const start = tokens.findIndex((token, at) => token !== state.tokens[at] || at === tokens.length - 1);
      const part = [decoder[0].id, decoder[decoder.length - 1].id] as const;
      const result = await runner.run({ ...batchOf(tokens, start, tokens.length, 1), part, promptRows: 0 });
      if (result) state.tokens = [...tokens];
      return result?.output;
    });
  }

  private async fill(block: number): Promise<undefined> {
    const { runner, layers } = this;
    const result = await runner.run(audioBatch(layers.cross[block], this.heard));
    if (result && (await runner.restore(layers.decoder[1 + block], 0, crossState(result.output)))) this.state.filled++;
  }

  /**
   * Takes steps until one has a result. A layer of the encoder cannot be cut and takes as long as many tokens of a chat,
   * so while another model is at work, that one gets as much time again.
   */
  private async until(step: () => Promise<Float32Array | undefined>): Promise<Float32Array> {
    const { device, closed } = this.runner.backends;
    for (;;) {
      const { result, owedMs } = await device.compute(closed, async (contended) => {
        this.signal.throwIfAborted();
        const startedAt = performance.now();
        return { result: await step(), owedMs: contended ? performance.now() - startedAt : 0 };
      });
      await (owedMs > LEAST_YIELD_MS ? sleep(owedMs, undefined, { signal: this.signal }) : nextTurn());
      if (result) return result;
    }
  }
}

/** Peaks for a layer that the agent has not calibrated. It loads such a one only to test or time it, on noise. */
import type { SessionOptions } from '../../../agent/backend/backend.js';
import { CpuBackend } from '../../../agent/backend/cpu/cpu-backend.js';
import { type LayerPeaks, PeakMeter, sessionForPeaks } from '../../../agent/backend/peaks.js';
import { noise } from '../../../agent/backend/self-test-layers.js';
import { sideWidthOf } from '../../../agent/model/layer.js';
import type { Layer } from '../../../agent/model/ops.js';

const NOISE_ROWS = 64;
/** Other noise has other peaks, most of all where a rare event sets them, and a trial that is redone has failed. */
const NOISE_ROOM = { even: 1.5, rare: 8 };

/** `owner` is the layer whose cache it reads. */
export async function peaksOnNoise(session: SessionOptions, layer: Layer, owner?: Layer): Promise<LayerPeaks> {
  const cpu = new CpuBackend();
  const meter = new PeakMeter(cpu, [layer]);
  const sampleFor = (each: Layer) => ({
    positions: Int32Array.from({ length: NOISE_ROWS }, (_, row) => row),
    tokens: new Int32Array(NOISE_ROWS),
    input: noise(NOISE_ROWS * each.inputWidth, 0),
    side: noise(NOISE_ROWS * sideWidthOf([each]), 1),
  });
  try {
    await cpu.open(sessionForPeaks({ ...session, threads: 1 }, NOISE_ROWS));
    if (owner) await meter.measure(owner, sampleFor(owner));
    const { peaks } = await meter.measure(layer, sampleFor(layer));
    const ops = peaks.ops.map(({ result, inner, levels }, index) => {
      const op = layer.ops[index];
      const isRareProduct = op.op === 'matmul' && (op.accumulate || layer.ops[index - 1]?.op === 'glu');
      const isRare = op.op === 'glu' || op.op === 'conv' || isRareProduct;
      const room = isRare ? NOISE_ROOM.rare : NOISE_ROOM.even;
      return { result: room * result, inner: room * inner, levels };
    });
    return { ...peaks, ops };
  } finally {
    await cpu.close();
  }
}

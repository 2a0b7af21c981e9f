/** A convolution of each channel along the rows, as a sum of shifted copies. */
import type { ConvOp } from '../../../../agent/model/ops.js';
import type { Arithmetic, Tensor } from './arithmetic.js';

/**
 * `inputs` is [1, taps − 1 + rows, channels]. Nothing watches a term or a partial sum. So each channel's weights are scaled
 * to magnitudes that add up to 1, which keeps those within the range of the inputs, and its gain is applied last.
 */
export function convolve(math: Arithmetic, op: ConvOp, inputs: Tensor, rows: number, range: number): Tensor {
  const { kernel, taps } = op;
  const gains = Array.from({ length: kernel.length / taps }, (_, channel) =>
    kernel.subarray(channel * taps, (channel + 1) * taps).reduce((sum, weight) => sum + Math.abs(weight), 0),
  );
  const terms = Array.from({ length: taps }, (_, tap) => {
    const bounds = [tap, tap + rows, 1].map((each) => math.graph.integers([each]));
    const shifted = math.apply('Slice', [inputs, ...bounds], inputs.range);
    const weights = gains.map((gain, channel) => kernel[channel * taps + tap] / (gain || 1));
    return math.apply('Mul', [shifted, math.constant(weights)], inputs.range);
  });
  const sum = terms.reduce((total, term) => math.apply('Add', [total, term], inputs.range));
  return math.apply('Mul', [sum, math.constant(gains)], range);
}

/*
 * A lane follows one channel through one span. It leaves the last taps - 1 inputs before the speculative rows in the
 * slot's state, and the inputs of those in its replay log.
 */

KERNEL void conv(__global const float *restrict input, __global float *restrict output,
                 __global const float *restrict weights, __global float *restrict states, __global float *logs,
                 __global const step_row *table, uint channels, int taps, uint silu) {
  const uint channel = get_global_id(0);
  if (channel >= channels) return;
  const int first = table[get_group_id(1)].span_first, rows = table[get_group_id(1)].span_rows, kept = taps - 1;
  const int sure = rows - table[get_group_id(1)].span_speculative, position = table[first].position;
  __global float *state = states + table[first].slot * kept * channels + channel;
  __global float *entries = logs + (table[first].slot * CONV_LOG_WORDS + 1) * channels + channel;
  __global int *mark = (__global int *)(entries - channels);
  const int replayed = rows_to_replay(*mark, position);

  /* The input of a row of the span; rows before it have negative numbers. */
#define EARLIER(row) (position == 0 ? 0.0f : (row) >= 0 ? entries[(row) * channels] : state[(kept + (row)) * channels])
#define INPUT(row) ((row) >= 0 ? input[(first + (row)) * channels + channel] : EARLIER((row) + replayed))
  for (int row = 0; row < rows; row++) {
    float sum = 0.0f;
    for (int tap = 0; tap < taps; tap++) sum += weights[channel * taps + tap] * INPUT(row - kept + tap);
    output[(first + row) * channels + channel] = silu ? sum * sigmoid(sum) : sum;
  }
  for (int i = 0; i < kept; i++) state[i * channels] = INPUT(sure - kept + i);
  for (int row = sure; row < rows; row++) entries[(row - sure) * channels] = INPUT(row);
  *mark = sure < rows ? position + sure : 0;
}

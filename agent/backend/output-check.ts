/** Cheap checks, at every split's boundary, for the ways in which a broken device computes nonsense. */

const SAMPLES = 32;

/** A 64-bit sum of finite 32-bit floats cannot overflow, and adding four at a time is quicker than testing each. */
export function isFinitelyValued(values: Float32Array): boolean {
  const { length } = values;
  let sum = 0;
  let at = 0;
  for (; at + 4 <= length; at += 4) sum += values[at] + values[at + 1] + (values[at + 2] + values[at + 3]);
  for (; at < length; at++) sum += values[at];
  return Number.isFinite(sum);
}

export function hasFlatRow(values: Float32Array, width: number): boolean {
  for (let start = 0; width > 1 && start < values.length; start += width) {
    let column = 1;
    while (column < width && values[start + column] === values[start]) column++;
    if (column === width) return true;
  }
  return false;
}

/** Notices a device that returns the same row whatever it is given, as one does that has stopped writing its buffer. */
export class RepeatWatch {
  private readonly sample = new Float32Array(SAMPLES).fill(Number.NaN);
  private token = -1;

  /** `tokens` has the token of each row in `values`. */
  sees(values: Float32Array, tokens: ArrayLike<number>): boolean {
    const width = values.length / tokens.length;
    for (let row = 0; row < tokens.length; row++) {
      // The same token can rightly give the same row.
      let repeats = tokens[row] !== this.token;
      this.token = tokens[row];
      for (let i = 0; i < SAMPLES; i++) {
        const value = values[row * width + Math.floor((i * width) / SAMPLES)];
        repeats &&= value === this.sample[i];
        this.sample[i] = value;
      }
      if (repeats) return true;
    }
    return false;
  }
}

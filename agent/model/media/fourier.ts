/** The discrete Fourier transform, for lengths with small factors. The libraries take only powers of two, and 400 is none. */

export class Fourier {
  /** The last result, as pairs of a real and an imaginary part. */
  readonly spectrum: Float64Array;
  /** e^(−2πik/n), as such pairs. */
  private readonly turns: Float64Array;
  private readonly terms: Float64Array;

  constructor(private readonly length: number) {
    this.spectrum = new Float64Array(2 * length);
    this.terms = new Float64Array(2 * length);
    this.turns = this.spectrum.map((_, at) => (at & 1 ? Math.sin : Math.cos)((-2 * Math.PI * (at >> 1)) / length));
  }

  /** `signal` holds such pairs too. */
  transform(signal: Float64Array): void {
    this.decimate(signal, 0, 1, 0, this.length);
  }

  /** Cooley and Tukey: transforms `count` values, `step` apart from `from`, into the spectrum from `to`. */
  private decimate(signal: Float64Array, from: number, step: number, to: number, count: number): void {
    const { spectrum, turns, terms, length } = this;
    let radix = count % 4 === 0 ? 4 : 2;
    while (count % radix !== 0) radix++;
    const part = count / radix;
    for (let j = 0; j < radix; j++) {
      if (part > 1) {
        this.decimate(signal, from + j * step, step * radix, to + j * part, part);
      } else {
        spectrum[2 * (to + j)] = signal[2 * (from + j * step)];
        spectrum[2 * (to + j) + 1] = signal[2 * (from + j * step) + 1];
      }
    }
    for (let k = 0; k < part; k++) {
      for (let j = 0; j < radix; j++) {
        terms[2 * j] = spectrum[2 * (to + j * part + k)];
        terms[2 * j + 1] = spectrum[2 * (to + j * part + k) + 1];
      }
      for (let bin = k; bin < count; bin += part) {
        let real = terms[0];
        let imaginary = terms[1];
        for (let j = 1, turn = 0; j < radix; j++) {
          turn += bin * step;
          if (turn >= length) turn -= length;
          real += terms[2 * j] * turns[2 * turn] - terms[2 * j + 1] * turns[2 * turn + 1];
          imaginary += terms[2 * j] * turns[2 * turn + 1] + terms[2 * j + 1] * turns[2 * turn];
        }
        spectrum[2 * (to + bin)] = real;
        spectrum[2 * (to + bin) + 1] = imaginary;
      }
    }
  }
}

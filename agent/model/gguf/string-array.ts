/** An array of strings left as it lies in the file, so that a 150,000-token vocabulary costs no objects. */
export class StringArray implements Iterable<string> {
  /**
   * @param bytes Each string as a 64-bit length, then its UTF-8 bytes.
   * @param records Where each string's length stands in `bytes`, and last the end of them all.
   */
  constructor(
    readonly bytes: Buffer,
    private readonly records: Uint32Array,
  ) {}

  static from(strings: readonly (string | Uint8Array)[]): StringArray {
    const records = new Uint32Array(strings.length + 1);
    for (const [index, text] of strings.entries()) records[index + 1] = records[index] + 8 + Buffer.byteLength(text);
    const array = new StringArray(Buffer.alloc(records[strings.length]), records);
    for (const [index, text] of strings.entries()) {
      array.bytes.writeUInt32LE(array.end(index) - array.start(index), records[index]);
      if (typeof text === 'string') array.bytes.write(text, array.start(index));
      else array.bytes.set(text, array.start(index));
    }
    return array;
  }

  get length(): number {
    return this.records.length - 1;
  }

  first(count: number): StringArray {
    return new StringArray(this.bytes.subarray(0, this.records[count]), this.records.subarray(0, count + 1));
  }

  /** String `index` is `bytes[start(index)]` up to, but without, `bytes[end(index)]`. */
  start(index: number): number {
    return this.records[index] + 8;
  }

  end(index: number): number {
    return this.records[index + 1];
  }

  /** Unlike `TextDecoder`, this keeps a leading U+FEFF, which some tokens have. */
  at(index: number): string {
    return this.bytes.toString('utf8', this.start(index), this.end(index));
  }

  *[Symbol.iterator](): Iterator<string> {
    for (let index = 0; index < this.length; index++) yield this.at(index);
  }
}

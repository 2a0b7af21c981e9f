/** What a grammar reads: bytes, and one more symbol that says "the next bytes are one token, a tag". */

export const TAG = 256;
export const SYMBOLS = 257;

/** Stands for `TAG` in a string. It is half of a surrogate pair, so decoded text never has it on its own. */
export const TAG_MARK = '\udbfd';
const TAG_MARKS = /\udbfd/gu;

export function withoutMarks(text: string): string {
  return text.replace(TAG_MARKS, '');
}

/** A character for each symbol. */
export function symbolsOf(text: string): string {
  if (Buffer.byteLength(text) === text.length) return text;
  const pieces = text.split(TAG_MARKS).map((piece) => Buffer.from(piece).toString('latin1'));
  return pieces.join(String.fromCharCode(TAG));
}

/** Symbols that an expression cannot tell apart are one class, and share a derivative. */
export interface Classes {
  readonly id: number;
  /** By symbol. */
  readonly of: Uint16Array;
  /** The first symbol of each class. */
  readonly samples: readonly number[];
}

export const ONE_CLASS: Classes = { id: 0, of: new Uint16Array(SYMBOLS), samples: [0] };

/** A grammar has far fewer ways to divide the symbols than it has states. */
export class Partitions {
  private readonly known = new Map<string | number, Classes>();
  private nextId = 1;

  constructor(private readonly onNew: () => void) {}

  range(low: number, high: number): Classes {
    const key = -1 - (low * SYMBOLS + high);
    return this.known.get(key) ?? this.make(key, (symbol) => Number(symbol >= low && symbol <= high));
  }

  /** A class for each of the symbols, and one for all others. */
  each(symbols: string): Classes {
    return this.known.get(symbols) ?? this.make(symbols, (symbol) => symbols.indexOf(String.fromCharCode(symbol)));
  }

  /** Tells apart what either does. */
  join(one: Classes, other: Classes): Classes {
    if (one === other || one === ONE_CLASS) return other;
    const key = one.id * 2 ** 26 + other.id;
    return this.known.get(key) ?? this.make(key, (symbol) => one.of[symbol] * SYMBOLS + other.of[symbol]);
  }

  clear(): void {
    this.known.clear();
  }

  private make(key: string | number, kindOf: (symbol: number) => number): Classes {
    this.onNew();
    const [of, samples, byKind] = [new Uint16Array(SYMBOLS), [] as number[], new Map<number, number>()];
    for (let symbol = 0; symbol < SYMBOLS; symbol++) {
      const kind = kindOf(symbol);
      of[symbol] = byKind.get(kind) ?? samples.push(symbol) - 1;
      byKind.set(kind, of[symbol]);
    }
    const content = Buffer.from(of.buffer).toString('latin1');
    const classes = this.known.get(content) ?? { id: this.nextId++, of, samples };
    this.known.set(key, classes).set(content, classes);
    return classes;
  }
}

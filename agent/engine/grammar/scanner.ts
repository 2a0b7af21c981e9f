/** Reads values in any of the notations. It is lenient: a grammar has already decided what may be written. */
import { ESCAPES } from './characters.js';
import { TAG_MARK, withoutMarks } from './symbols.js';
import { Numeral, type Value } from './values.js';

const SPACE = /\s*/y;
const NUMBER = /-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d{1,3})?/y;
const WORD = /true|True|false|False|null|None/y;
const WORDS: Readonly<Record<string, Value>> = { t: true, f: false, n: null };
const ESCAPE = /\\(u[\da-fA-F]{4}|x[\da-fA-F]{2}|.)/gs;
/** Python's templates do not escape an apostrophe, and no letter follows a closing quote. */
const INSIDE_QUOTES: Readonly<Record<string, RegExp>> = {
  '"': /(?:[^"\\]+|\\.?)*/sy,
  "'": /(?:[^'\\]+|\\.?|'[a-zA-Z])*/sy,
};

/** The text is not what was expected at the scanner's position. */
class Mismatch extends Error {}

function unescaped(text: string): string {
  return text.replace(ESCAPE, (whole, code: string) => {
    if (code.length > 1) return String.fromCharCode(Number.parseInt(code.slice(1), 16));
    return code === "'" ? code : (ESCAPES[code] ?? whole);
  });
}

export class Scanner {
  at = 0;

  /** `fence` is a tag that stands on both sides of a string without escapes. */
  constructor(
    private readonly text: string,
    private readonly fence?: string,
  ) {}

  get isAtEnd(): boolean {
    this.match(SPACE);
    return this.at === this.text.length;
  }

  /** Undefined on a mismatch. `at` then says how far it got. */
  attempt<T>(read: () => T): T | undefined {
    try {
      return read();
    } catch (error) {
      if (error instanceof Mismatch) return undefined;
      throw error;
    }
  }

  fail(): never {
    throw new Mismatch();
  }

  match(sticky: RegExp): string | undefined {
    sticky.lastIndex = this.at;
    const found = sticky.exec(this.text)?.[0];
    this.at += found?.length ?? 0;
    return found;
  }

  /** Passes white space, and then `text` if it is there, as a tag or spelled out. */
  skip(text: string): boolean {
    this.match(SPACE);
    const found = [text, TAG_MARK + text].find((each) => this.text.startsWith(each, this.at));
    this.at += found?.length ?? 0;
    return found !== undefined;
  }

  expect(text: string): void {
    if (!this.skip(text)) this.fail();
  }

  /** What stands before `end`, which is passed too. */
  until(end: string): string {
    const [from, to] = [this.at, this.text.indexOf(end, this.at)];
    this.at = to < 0 ? this.text.length : to + end.length;
    return to < 0 ? this.fail() : withoutMarks(this.text.slice(from, to));
  }

  value(): Value {
    if (this.skip('{')) return this.entries(':', '}');
    if (this.skip('[')) return this.list(']', () => this.value());
    const number = this.match(NUMBER);
    if (number) return new Numeral(number);
    const word = this.match(WORD);
    return word ? WORDS[word[0].toLowerCase()] : (this.string() ?? this.fail());
  }

  /** Items with commas between them, and then `close`. */
  list<T>(close: string, item: () => T): T[] {
    const items: T[] = [];
    while (!this.skip(close)) {
      if (items.length > 0) this.expect(',');
      items.push(item());
    }
    return items;
  }

  entries(assign: string, close: string): Map<string, Value> {
    const entry = (): [string, Value] => {
      const quoted = this.string();
      if (quoted !== undefined) this.expect(assign);
      else if (assign === ':' && !this.fence) this.fail();
      return [quoted ?? this.until(assign).trim(), this.value()];
    };
    return new Map(this.list(close, entry));
  }

  private string(): string | undefined {
    if (this.fence && this.skip(this.fence)) return this.until(this.fence);
    const quote = ['"', "'"].find((each) => this.skip(each));
    if (!quote) return undefined;
    const inside = this.match(INSIDE_QUOTES[quote]) as string;
    this.expect(quote);
    return unescaped(withoutMarks(inside));
  }
}

/** Undefined unless the whole text is one value. */
export function parseValue(text: string): Value | undefined {
  const scanner = new Scanner(text);
  const value = scanner.attempt(() => scanner.value());
  return scanner.isAtEnd ? value : undefined;
}

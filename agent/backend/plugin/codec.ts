/** The field types of a payload. Each is described once and serves both to write and to read. */

export class MalformedFrame extends Error {}

const padding = (size: number): number => -size & 3;

export class Writer {
  readonly parts: Uint8Array[] = [];

  put(bytes: Uint8Array): void {
    this.parts.push(bytes);
    if (padding(bytes.length) > 0) this.parts.push(new Uint8Array(padding(bytes.length)));
  }
}

export class Reader {
  private at = 0;

  /** `payload` must start on a multiple of 4, as arrays are views of it. */
  constructor(private readonly payload: Buffer) {}

  get left(): number {
    return this.payload.length - this.at;
  }

  take(size: number): Buffer {
    if (size > this.left || size + padding(size) > this.left) throw new MalformedFrame('a field runs past its end');
    const bytes = this.payload.subarray(this.at, this.at + size);
    this.at += size + padding(size);
    return bytes;
  }
}

export interface Codec<T> {
  write(writer: Writer, value: T): void;
  read(reader: Reader): T;
}

function fixed(size: number, set: (bytes: Buffer, value: number) => void, get: (bytes: Buffer) => number) {
  return {
    write(writer, value) {
      const bytes = Buffer.allocUnsafe(size);
      set(bytes, value);
      writer.put(bytes);
    },
    read: (reader) => get(reader.take(size)),
  } satisfies Codec<number>;
}

export const u32: Codec<number> = fixed(
  4,
  (bytes, value) => bytes.writeUInt32LE(value),
  (bytes) => bytes.readUInt32LE(),
);

export const i64: Codec<number> = fixed(
  8,
  (bytes, value) => bytes.writeBigInt64LE(BigInt(Math.ceil(value))),
  (bytes) => Number(bytes.readBigInt64LE()),
);

export const f32: Codec<number> = fixed(
  4,
  (bytes, value) => bytes.writeFloatLE(value),
  (bytes) => bytes.readFloatLE(),
);

/** A value that travels as another. */
export function via<T, Wire>(codec: Codec<Wire>, toWire: (value: T) => Wire, fromWire: (wire: Wire) => T): Codec<T> {
  return {
    write: (writer, value) => codec.write(writer, toWire(value)),
    read: (reader) => fromWire(codec.read(reader)),
  };
}

export const flag: Codec<boolean> = via<boolean, number>(u32, (on) => (on ? 1 : 0), Boolean);

/** One of `choices`, as its index unless `idOf` says otherwise. */
export function choice<T>(choices: readonly T[], idOf = (each: T) => choices.indexOf(each)): Codec<T> {
  return via(u32, idOf, (id) => {
    const found = choices.find((each) => idOf(each) === id);
    if (found === undefined) throw new MalformedFrame(`${id} stands for none of ${choices.join(', ')}`);
    return found;
  });
}

/** A set of `choices`, a bit each. Bits that we do not know are ignored. */
export function mask<T>(choices: readonly T[], idOf = (each: T) => choices.indexOf(each)): Codec<readonly T[]> {
  return via(
    u32,
    (set) => set.reduce((bits, each) => (bits | (1 << idOf(each))) >>> 0, 0),
    (bits) => choices.filter((each) => bits & (1 << idOf(each))),
  );
}

interface ArrayType<T> {
  readonly BYTES_PER_ELEMENT: number;
  new (buffer: ArrayBuffer, offset: number, length: number): T;
}

function array<T extends Uint8Array | Int32Array | Float32Array>(Type: ArrayType<T>): Codec<T> {
  return {
    write(writer, values) {
      u32.write(writer, values.length);
      writer.put(new Uint8Array(values.buffer, values.byteOffset, values.byteLength));
    },
    read(reader) {
      const count = u32.read(reader);
      const elements = reader.take(count * Type.BYTES_PER_ELEMENT);
      return new Type(elements.buffer as ArrayBuffer, elements.byteOffset, count);
    },
  };
}

export const bytes: Codec<Uint8Array> = array<Uint8Array>(Uint8Array);
export const integers: Codec<Int32Array> = array<Int32Array>(Int32Array);
export const floats: Codec<Float32Array> = array<Float32Array>(Float32Array);

export const text: Codec<string> = via(
  bytes,
  (value) => Buffer.from(`${value}\0`),
  (stored) => {
    if (stored.at(-1) !== 0) throw new MalformedFrame('a string lacks its final zero');
    return Buffer.from(stored.subarray(0, -1)).toString();
  },
);

export function list<T>(item: Codec<T>): Codec<readonly T[]> {
  return {
    write(writer, items) {
      u32.write(writer, items.length);
      for (const each of items) item.write(writer, each);
    },
    read(reader) {
      const items: T[] = [];
      for (let left = u32.read(reader); left > 0; left--) items.push(item.read(reader));
      return items;
    },
  };
}

/** Items up to the end of the payload, with no count. */
export function rest<T>(item: Codec<T>): Codec<readonly T[]> {
  return {
    write(writer, items) {
      for (const each of items) item.write(writer, each);
    },
    read(reader) {
      const items: T[] = [];
      while (reader.left > 0) items.push(item.read(reader));
      return items;
    },
  };
}

/** Fields in the order in which they are written here. */
export function struct<T>(fields: { readonly [Key in keyof T]: Codec<T[Key]> }): Codec<T> {
  const keys = Object.keys(fields) as (keyof T)[];
  return {
    write(writer, value) {
      for (const key of keys) fields[key].write(writer, value[key]);
    },
    read: (reader) => Object.fromEntries(keys.map((key) => [key, fields[key].read(reader)])) as T,
  };
}

/** A flag, then the value if there is one. */
export function optional<T>(codec: Codec<T>): Codec<T | undefined> {
  return {
    write(writer, value) {
      flag.write(writer, value !== undefined);
      if (value !== undefined) codec.write(writer, value);
    },
    read: (reader) => (flag.read(reader) ? codec.read(reader) : undefined),
  };
}

/** A value that may be left out, and then travels as `fallback`. */
export function withDefault<T>(codec: Codec<T>, fallback: T): Codec<T | undefined> {
  return { write: (writer, value = fallback) => codec.write(writer, value), read: codec.read };
}

/** One of several records: the index of its `tag` among `kinds`, then that kind's fields. */
export function union<Kind extends string>(
  tag: string,
  kinds: readonly Kind[],
  records: Record<Kind, Codec<object>>,
): Codec<object> {
  const kind = choice(kinds);
  return {
    write(writer, value: Record<string, Kind>) {
      kind.write(writer, value[tag]);
      records[value[tag]].write(writer, value);
    },
    read(reader) {
      const found = kind.read(reader);
      return { [tag]: found, ...records[found].read(reader) };
    },
  };
}

export const nothing: Codec<void> = { write: () => {}, read: () => undefined };

export function decode<T>(codec: Codec<T>, payload: Buffer): T {
  const reader = new Reader(payload);
  const value = codec.read(reader);
  if (reader.left > 0) throw new MalformedFrame(`${reader.left} bytes follow its last field`);
  return value;
}

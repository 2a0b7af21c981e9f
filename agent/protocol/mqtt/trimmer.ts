/**
 * Shortens oversized PUBLISH packets in a connection's bytes, before a parser collects them. MQTT allows 256 MB, and
 * 3.1.1 has no way to ask for less. What is left of such a payload is still over the limit, so its reader refuses it,
 * and has the start and the end of the original, where a sender's id is.
 */

// The longest topic and packet id, and as much again for each of response topic and correlation data.
const HEADER_ROOM = 200_000;
const TAIL_BYTES = 1024;
// On a slow link the end is not waited for, so that the sender has its refusal sooner.
const PATIENCE_MS = 5000;
const SKIP_BYTES = 16_384;
const PUBLISH = 3;

/** Yields when it needs the next chunk. */
type Reading<T> = Generator<void, T, Buffer>;

function encodeLength(length: number): number[] {
  return length < 128 ? [length] : [(length & 127) | 128, ...encodeLength(length >> 7)];
}

const decodeLength = ([byte, ...rest]: Iterable<number>): number =>
  byte >= 128 ? (byte & 127) + 128 * decodeLength(rest) : byte;

/** Properties that were cut would make the packet malformed, so they become part of its payload. */
function dropLongProperties(first: number, body: Buffer): void {
  const hasPacketId = (first & 0b110) !== 0;
  const at = 2 + body.readUInt16BE(0) + (hasPacketId ? 2 : 0);
  if (at + 4 + decodeLength(body.subarray(at, at + 4)) > HEADER_ROOM) body[at] = 0;
}

/** Returns the function that turns each chunk into what is passed on. It throws on other oversized packets. */
export function packetTrimmer(protocol: '5' | '3.1.1', mostPayloadBytes: () => number): (chunk: Buffer) => Buffer {
  let input: Buffer = Buffer.alloc(0);
  const output: Buffer[] = [];

  function* take(count: number, into?: Buffer[]): Reading<void> {
    for (let left = count; left > 0; ) {
      if (input.length === 0) input = yield;
      const piece = input.subarray(0, left);
      input = input.subarray(piece.length);
      left -= piece.length;
      into?.push(piece);
    }
  }

  function* trim(first: number, length: number, headBytes: number): Reading<void> {
    if (first >> 4 !== PUBLISH) throw new Error(`a packet of ${length} bytes is not a message`);
    const kept: Buffer[] = [];
    const deadline = performance.now() + PATIENCE_MS;
    yield* take(headBytes, kept);
    let left = length - headBytes;
    while (left > 0 && performance.now() < deadline) {
      const count = left > TAIL_BYTES ? Math.min(SKIP_BYTES, left - TAIL_BYTES) : left;
      yield* take(count, left > TAIL_BYTES ? undefined : kept);
      left -= count;
    }
    const body = Buffer.concat(kept.splice(0));
    if (protocol === '5') dropLongProperties(first, body);
    output.push(Buffer.from([first, ...encodeLength(body.length)]), body);
    yield* take(left);
  }

  function* byte(): Reading<number> {
    const pieces: Buffer[] = [];
    yield* take(1, pieces);
    return Buffer.concat(pieces)[0];
  }

  function* packets(): Reading<never> {
    for (;;) {
      const header = [yield* byte(), yield* byte()];
      while (header[header.length - 1] >= 128) {
        if (header.push(yield* byte()) > 5) throw new Error('a packet has no valid length');
      }
      const length = decodeLength(header.slice(1));
      const headBytes = HEADER_ROOM + mostPayloadBytes() + 1;
      if (length > headBytes) yield* trim(header[0], length, headBytes);
      else {
        output.push(Buffer.from(header));
        yield* take(length, output);
      }
    }
  }

  const reader = packets();
  reader.next();
  return (chunk) => {
    reader.next(chunk);
    return Buffer.concat(output.splice(0));
  };
}

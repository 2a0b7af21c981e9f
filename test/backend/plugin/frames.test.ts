// The agent's side of the wire, against bytes that no plugin should send.
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { decode, MalformedFrame } from '../../../agent/backend/plugin/codec.js';
import { encodeFrame, FrameSplitter, HEADER_BYTES } from '../../../agent/backend/plugin/frames.js';
import { COPY, DIAGNOSE, OK, OPEN, RUN, SAVE } from '../../../agent/backend/plugin/messages.js';

const result = {
  output: Float32Array.of(1, -2),
  ids: Int32Array.of(3),
  hidden: new Float32Array(0),
  counters: { runs: 2 ** 40, drift: -1 },
};

test('a frame is laid out as docs/plugins.md shows', () => {
  const frame = encodeFrame(COPY.type, 7, COPY.request, { from: 0, to: 1, length: 300 });
  expect(frame.toString('hex')).toBe(
    '48584c47 0200 0600 07000000 0c000000 00000000 01000000 2c010000'.replaceAll(' ', ''),
  );
});

test('frames come out whole however the stream is cut', () => {
  const stream = Buffer.concat(
    [1, 2].flatMap((call) => [
      encodeFrame(OK.type, call, RUN.reply, result),
      encodeFrame(OK.type, 0, COPY.reply, undefined),
    ]),
  );
  const comesOutWhole = (cuts: number[]) => {
    const got: unknown[] = [];
    const splitter = new FrameSplitter(
      () => {},
      ({ call }, payload) => got.push(call ? decode(RUN.reply, payload) : payload.length),
    );
    const ends = [0, ...cuts.sort((a, b) => a - b), stream.length];
    for (let i = 1; i < ends.length; i++) splitter.push(stream.subarray(ends[i - 1], ends[i]));
    expect(got).toEqual([result, 0, result, 0]);
    expect(splitter.inMidFrame).toBe(false);
  };
  fc.assert(fc.property(fc.array(fc.nat(stream.length)), comesOutWhole), { seed: 1 });
});

test('a mutated reply is read or refused as malformed', () => {
  const valid = encodeFrame(OK.type, 1, RUN.reply, result).subarray(HEADER_BYTES);
  const edits = fc.array(fc.tuple(fc.nat(valid.length - 1), fc.nat(255)), { maxLength: 4 });
  const survives = (changes: [number, number][], length: number, message: { reply: object }) => {
    const payload = Buffer.alloc(length);
    valid.copy(payload);
    for (const [at, byte] of changes) payload[at] = byte;
    try {
      return decode(message.reply as typeof RUN.reply, payload) !== undefined;
    } catch (error) {
      return error instanceof MalformedFrame;
    }
  };
  const lengths = fc.oneof(fc.constant(valid.length), fc.nat(valid.length + 8));
  fc.assert(fc.property(edits, lengths, fc.constantFrom(RUN, OPEN, SAVE, DIAGNOSE), survives), {
    seed: 2,
    numRuns: 3000,
  });
});

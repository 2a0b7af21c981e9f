/** Frames: a 16-byte header and a payload. The format is in docs/plugins.md. */
import { takeBuffer } from '../output-buffer.js';
import { type Codec, MalformedFrame, Writer } from './codec.js';

export const PROTOCOL_VERSION = 2;
export const HEADER_BYTES = 16;
const MAX_PAYLOAD_BYTES = 2 ** 30;
/** The descriptor that a plugin inherits. Not stdout, where drivers print. */
export const CHANNEL = 3;

const MAGIC = 'HXLG';

export interface Header {
  readonly version: number;
  readonly type: number;
  /** A reply repeats its request's number. */
  readonly call: number;
  readonly length: number;
}

export function encodeFrame<T>(type: number, call: number, codec: Codec<T>, value: T): Buffer {
  const writer = new Writer();
  writer.put(new Uint8Array(HEADER_BYTES));
  codec.write(writer, value);
  const frame = Buffer.concat(writer.parts);
  frame.write(MAGIC, 'latin1');
  frame.writeUInt16LE(PROTOCOL_VERSION, 4);
  frame.writeUInt16LE(type, 6);
  frame.writeUInt32LE(call, 8);
  frame.writeUInt32LE(frame.length - HEADER_BYTES, 12);
  return frame;
}

function decodeHeader(bytes: Buffer): Header {
  if (bytes.toString('latin1', 0, 4) !== MAGIC) throw new MalformedFrame(`it does not start with ${MAGIC}`);
  return {
    version: bytes.readUInt16LE(4),
    type: bytes.readUInt16LE(6),
    call: bytes.readUInt32LE(8),
    length: bytes.readUInt32LE(12),
  };
}

/** Cuts a byte stream into frames. Each payload is a buffer of its own, which the receiver may keep. */
export class FrameSplitter {
  private readonly headerBytes = Buffer.alloc(HEADER_BYTES);
  private header?: Header;
  private filling = this.headerBytes;
  private filled = 0;

  constructor(
    /** Throws to refuse a frame before its payload is allocated. */
    private readonly checkHeader: (header: Header) => void,
    private readonly onFrame: (header: Header, payload: Buffer) => void,
  ) {}

  get inMidFrame(): boolean {
    return this.header !== undefined || this.filled > 0;
  }

  push(chunk: Buffer): void {
    for (let at = 0; ; ) {
      const copied = chunk.copy(this.filling, this.filled, at);
      at += copied;
      this.filled += copied;
      if (this.filled < this.filling.length) return;
      this.filled = 0;
      if (this.header) this.finishFrame(this.header);
      else this.startFrame(decodeHeader(this.headerBytes));
    }
  }

  private startFrame(header: Header): void {
    this.checkHeader(header);
    if (header.length > MAX_PAYLOAD_BYTES) throw new MalformedFrame(`it claims ${header.length} bytes`);
    this.header = header;
    this.filling = Buffer.from(takeBuffer(header.length), 0, header.length);
  }

  private finishFrame(header: Header): void {
    const payload = this.filling;
    this.header = undefined;
    this.filling = this.headerBytes;
    this.onFrame(header, payload);
  }
}

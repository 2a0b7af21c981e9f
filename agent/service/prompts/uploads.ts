/** Collects announced payloads in memory. Nothing is promised of one until it is whole and has been accepted. */
import { createHash } from 'node:crypto';
import { HexlingError } from '../../errors.js';
import { decodeChunk, MOST_RANGE_BYTES } from '../../protocol/chunks.js';
import type { Announcement } from '../../protocol/upload.js';
import { sum } from '../../util/sum.js';
import type { Route } from './address.js';
import type { Responder } from './responder.js';

const MOST_UPLOADS = 16;
/** Of the largest size, at once. */
const MOST_LARGE_UPLOADS = 3;
/** Without a chunk for so long, an upload makes way for a new one. */
const STALLED_MS = 10_000;
const ABANDONED_MS = 60_000;

export interface Receiver {
  readonly route: Route;
  readonly onWhole: (payload: Buffer) => Promise<void>;
  readonly onDamaged: (error: HexlingError) => void;
}

interface Upload {
  readonly sha256: string;
  readonly payload: Buffer;
  readonly timer: NodeJS.Timeout;
  receiver: Receiver;
  received: number;
  heardAt: number;
}

export class Uploads {
  private readonly byId = new Map<string, Upload>();

  constructor(
    private readonly responder: Responder,
    private readonly mostPayloadBytes: () => number,
  ) {}

  /** Asks for the payload, or for the rest of it if it has been announced before. Returns why it does not. */
  announce({ id, upload: { sha256, size } }: Announcement, receiver: Receiver): HexlingError | undefined {
    let upload = this.byId.get(id);
    if (upload?.sha256 !== sha256 || upload.payload.length !== size) {
      this.drop(id);
      if (!this.makeRoom(size)) {
        return new HexlingError(
          'queue_full',
          'The device is receiving other large requests. Send this one again later.',
        );
      }
      const timer = setTimeout(() => this.drop(id), ABANDONED_MS).unref();
      upload = { sha256, payload: Buffer.alloc(size), timer, receiver, received: 0, heardAt: performance.now() };
      this.byId.set(id, upload);
    }
    upload.receiver = receiver;
    this.fetch(id, upload);
    return undefined;
  }

  /** A chunk that is nobody's next one is passed over: the sender goes back when it hears nothing. */
  async receive(message: Buffer): Promise<void> {
    for (const [id, upload] of [...this.byId]) {
      const { payload, received, sha256, receiver } = upload;
      const chunk = decodeChunk(sha256, message);
      if (!chunk || chunk.offset > received || chunk.offset + chunk.bytes.length <= received) continue;
      upload.received = chunk.offset + chunk.bytes.copy(payload, chunk.offset);
      upload.heardAt = performance.now();
      if (upload.received < payload.length) {
        this.fetch(id, upload);
        continue;
      }
      this.drop(id);
      if (createHash('sha256').update(payload).digest('hex') === sha256) await receiver.onWhole(payload);
      else receiver.onDamaged(new HexlingError('invalid_request', 'The upload does not have its announced SHA-256.'));
    }
  }

  drop(id: string): void {
    clearTimeout(this.byId.get(id)?.timer);
    this.byId.delete(id);
  }

  private fetch(id: string, { payload, received: offset, receiver, timer }: Upload): void {
    const { responder } = this;
    const length = Math.min(MOST_RANGE_BYTES, payload.length - offset);
    timer.refresh();
    void responder.send(receiver.route, { id, type: 'fetch', device: responder.device, offset, length });
  }

  private makeRoom(size: number): boolean {
    const fits = (): boolean => {
      const bytes = size + sum([...this.byId.values()].map(({ payload }) => payload.length));
      return this.byId.size < MOST_UPLOADS && bytes <= MOST_LARGE_UPLOADS * this.mostPayloadBytes();
    };
    for (const [id, { heardAt }] of this.byId) if (!fits() && performance.now() - heardAt > STALLED_MS) this.drop(id);
    return fits();
  }
}

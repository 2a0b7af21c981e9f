/** The open device: its buffers, its errors, and waiting for it. */
import { setImmediate as nextTurn } from 'node:timers/promises';
import { HexlingError } from '../../agent/errors.js';
import { formatBytes } from '../../agent/model/progress.js';

// GPUBufferUsage, which Dawn does not make a global.
const [MAP_READ, COPY_SRC, COPY_DST, STORAGE] = [1, 4, 8, 128];
const LONGEST_NAP_MS = 2;
const NEVER_SIGNALLED = new Int32Array(new SharedArrayBuffer(4));

export interface Extent {
  readonly buffer: GPUBuffer;
  readonly offset: number;
  readonly bytes: number;
}

export const roundUp = (value: number, step: number): number => Math.ceil(value / step) * step;

export class Gpu {
  readonly counters = { allocations: 0, buffers: 0, buffer_bytes: 0, submissions: 0, waits: 0 };
  private error?: string;
  private loss?: string;

  constructor(
    readonly device: GPUDevice,
    /** The most that a kernel can see of one buffer. */
    readonly bindingBytes: number,
  ) {
    device.onuncapturederror = ({ error }) => {
      this.error ??= error.message;
    };
    void device.lost.then(({ message }) => {
      this.loss = message;
    });
  }

  /** A buffer of zeros, which kernels can bind whole. */
  allocate(bytes: number, what: string): GPUBuffer {
    if (bytes <= this.bindingBytes) return this.create(bytes, STORAGE | COPY_SRC | COPY_DST, what);
    const sizes = `${formatBytes(bytes)}, and this GPU binds at most ${formatBytes(this.bindingBytes)}`;
    throw new HexlingError('unavailable', `${what} would take ${sizes}; lower the context or the chunk`);
  }

  /** A buffer that `read` can map. */
  allocateReadable(bytes: number): GPUBuffer {
    return this.create(bytes, MAP_READ | COPY_DST, 'results');
  }

  free(buffer: GPUBuffer): void {
    this.counters.buffers--;
    this.counters.buffer_bytes -= buffer.size;
    buffer.destroy();
  }

  write(buffer: GPUBuffer, offset: number, data: ArrayBufferView): void {
    if (data.byteLength === 0) return;
    this.device.queue.writeBuffer(buffer, offset, data.buffer as ArrayBuffer, data.byteOffset, data.byteLength);
  }

  submit(commands: GPUCommandBuffer): void {
    this.counters.submissions++;
    this.device.queue.submit([commands]);
  }

  /** Waits for all that was written and submitted. */
  finish(): Promise<void> {
    this.device.queue.submit([]);
    return this.wait(this.device.queue.onSubmittedWorkDone());
  }

  /** Waits for the commands that fill a readable buffer, and gives a copy of its start. */
  async read(buffer: GPUBuffer, bytes: number): Promise<ArrayBuffer> {
    try {
      await this.wait(buffer.mapAsync(MAP_READ, 0, bytes));
      return buffer.getMappedRange(0, bytes).slice(0);
    } finally {
      buffer.unmap();
    }
  }

  /** The extents' bytes, one after the other. */
  async download(extents: readonly Extent[]): Promise<Uint8Array> {
    const total = extents.reduce((sum, { bytes }) => sum + bytes, 0);
    if (total === 0) return new Uint8Array(0);
    const [target, encoder] = [this.allocateReadable(total), this.device.createCommandEncoder()];
    let filled = 0;
    for (const { buffer, offset, bytes } of extents) {
      encoder.copyBufferToBuffer(buffer, offset, target, filled, bytes);
      filled += bytes;
    }
    this.submit(encoder.finish());
    return new Uint8Array(await this.read(target, total).finally(() => this.free(target)));
  }

  private create(bytes: number, usage: number, label: string): GPUBuffer {
    const size = roundUp(Math.max(bytes, 1), 16);
    this.counters.allocations++;
    this.counters.buffers++;
    this.counters.buffer_bytes += size;
    return this.device.createBuffer({ size, usage, label });
  }

  /**
   * Dawn asks the driver at every turn of the event loop, which would keep a core busy for as long as the GPU is. Naps
   * of a fiftieth of the time so far slow the loop down.
   */
  private async wait(work: Promise<unknown>): Promise<void> {
    this.counters.waits++;
    const startedAt = performance.now();
    let outcome: { failure?: string } | undefined;
    work.then(
      () => (outcome = {}),
      (error: Error) => (outcome = { failure: error.message }),
    );
    for (await nextTurn(); !outcome; await nextTurn()) {
      Atomics.wait(NEVER_SIGNALLED, 0, 0, Math.min((performance.now() - startedAt) / 50, LONGEST_NAP_MS));
    }
    if (this.loss !== undefined) throw new HexlingError('backend_failed', `the GPU device was lost: ${this.loss}`);
    const failure = this.error ?? outcome.failure;
    this.error = undefined;
    if (failure === undefined) return;
    const held = `with ${formatBytes(this.counters.buffer_bytes)} in buffers`;
    throw new HexlingError('backend_failed', `the GPU failed, ${held}: ${failure}`);
  }
}

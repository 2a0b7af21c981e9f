/** Buffers that all layers share, by name. Each grows to the most that a layer has asked for. */
import type { Gpu } from './gpu.js';

export class Scratch {
  private readonly buffers = new Map<string, GPUBuffer>();

  constructor(
    private readonly gpu: Gpu,
    /** Commands that name the old buffer are void. */
    private readonly onReplace: () => void,
  ) {}

  reserve(name: string, bytes: number, allocate = () => this.gpu.allocate(bytes, `the buffer "${name}"`)): GPUBuffer {
    const held = this.buffers.get(name);
    if (held && held.size >= bytes) return held;
    const buffer = allocate();
    this.buffers.set(name, buffer);
    if (held) {
      this.gpu.free(held);
      this.onReplace();
    }
    return buffer;
  }

  /** One that nothing has reserved is a stub, for a binding that the kernel will not touch. */
  get(name: string): GPUBuffer {
    return this.reserve(name, 0);
  }

  release(): void {
    for (const buffer of this.buffers.values()) this.gpu.free(buffer);
    this.buffers.clear();
  }
}

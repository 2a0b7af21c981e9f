/**
 * One WebAssembly memory and the group of layers in it. A memory holds at most 4 GiB and never shrinks, so a model
 * lies in several, each released with its last layer. Scratch memory is at the bottom; layers fill it from the top.
 */
import { HexlingError } from '../../errors.js';
import { roundUp } from './formats.js';
import { createMemory, instantiateKernels, type Kernels, PAGE_BYTES } from './kernels.js';
import type { LayerPlan } from './layer-plan.js';

/** Pages that nothing touches cost nothing. Smaller arenas would: V8 reserves about 10 GiB of addresses for each. */
export const ARENA_BYTES = 512 * 2 ** 20;
const LARGEST_MEMORY = 2 ** 32 - PAGE_BYTES;

export class Arena {
  readonly memory: WebAssembly.Memory;
  private instance: Kernels | undefined;
  private readonly tenants = new Map<number, { base: number; end: number; scratchEnd: number }>();

  /** An arena of `bytes`, or as large as `first` needs. */
  constructor(
    readonly id: number,
    bytes: number,
    first: LayerPlan,
    private readonly module: WebAssembly.Module,
  ) {
    const needed = roundUp(Math.max(bytes, first.scratchEnd + first.residentBytes), PAGE_BYTES);
    const subject = `layer ${first.layer.name} needs ${Math.ceil(needed / 1e6)} MB`;
    if (needed > LARGEST_MEMORY) {
      throw new HexlingError('out_of_memory', `${subject}, and one layer is limited to 4 GiB; use a smaller context`);
    }
    try {
      this.memory = createMemory(needed);
    } catch (cause) {
      const remedy = 'free some memory, or lift the limit on address space (ulimit -v, LimitAS)';
      throw new HexlingError('out_of_memory', `${subject}, which the system refused; ${remedy}`, { cause });
    }
  }

  /** The calling thread's own; the compute threads have theirs. */
  get kernels(): Kernels {
    this.instance ??= instantiateKernels(this.module, this.memory);
    return this.instance;
  }

  get empty(): boolean {
    return this.tenants.size === 0;
  }

  /** The base address of the layer, in the highest gap that holds it, or undefined when none does. */
  place(plan: LayerPlan): number | undefined {
    const tenants = [...this.tenants.values()].sort((a, b) => b.base - a.base);
    const floor = Math.max(plan.scratchEnd, ...tenants.map(({ scratchEnd }) => scratchEnd));
    let end = this.memory.buffer.byteLength;
    if (floor > (tenants.at(-1)?.base ?? end)) return undefined;
    for (const tenant of tenants) {
      if (end - tenant.end >= plan.residentBytes) break;
      end = tenant.base;
    }
    const base = end - plan.residentBytes;
    if (base < floor) return undefined;
    this.tenants.set(plan.layer.id, { base, end, scratchEnd: plan.scratchEnd });
    return base;
  }

  remove(layerId: number): void {
    this.tenants.delete(layerId);
  }
}

/** The matrices on the device. Layers that name the same one, as a tied embedding and head do, share it. */
import { readRows } from '../../../agent/backend/cpu/weight-file.js';
import type { Weight } from '../../../agent/model/ops.js';
import { storedBytes } from '../../../agent/model/weight-types.js';
import type { Gpu } from '../gpu.js';
import type { Bindings } from '../kernels.js';
import { CELL, STRIPE } from './layout.js';
import { repack, stripeBytes } from './repack.js';

/** Dawn holds a copy of what is written until the device has taken it. */
const UPLOAD_BYTES = 4 << 20;

/** As many of a matrix's rows as fit one binding. */
export interface Part {
  readonly buffer: GPUBuffer;
  /** For the kernel: its first row, its number of rows, and the cells of a row. */
  readonly integers: { readonly top: number; readonly height: number; readonly cells: number };
}

export function bindingsOf({ buffer }: Part): Bindings {
  return { vectors: ['vec4u', buffer], words: ['u32', buffer] };
}

const keyOf = ({ type, columns, ranges }: Weight) => JSON.stringify([type, columns, ranges]);

export class Matrices {
  private readonly held = new Map<string, { readonly parts: Part[]; users: number }>();

  constructor(private readonly gpu: Gpu) {}

  /** Call `release` even if this fails. */
  async acquire(weight: Weight): Promise<readonly Part[]> {
    const entry = this.held.get(keyOf(weight)) ?? { parts: [], users: 0 };
    this.held.set(keyOf(weight), entry);
    if (entry.users++ > 0) return entry.parts;
    const bytes = stripeBytes(weight.type, weight.columns);
    const most = STRIPE * Math.max(1, Math.floor(this.gpu.bindingBytes / bytes));
    for (let top = 0; top < weight.rows; top += most) {
      const height = Math.min(most, weight.rows - top);
      const buffer = this.gpu.allocate(Math.ceil(height / STRIPE) * bytes, weight.name);
      const part = { buffer, integers: { top, height, cells: Math.ceil(weight.columns / CELL) } };
      entry.parts.push(part);
      await this.upload(weight, part);
    }
    return entry.parts;
  }

  release(weight: Weight): void {
    const entry = this.held.get(keyOf(weight));
    if (!entry || --entry.users > 0) return;
    for (const { buffer } of entry.parts) this.gpu.free(buffer);
    this.held.delete(keyOf(weight));
  }

  private async upload(weight: Weight, { buffer, integers }: Part): Promise<void> {
    const { type, columns } = weight;
    const [words, stripes] = [stripeBytes(type, columns) / 4, Math.ceil(integers.height / STRIPE)];
    const most = Math.min(stripes, Math.ceil(UPLOAD_BYTES / 4 / words));
    const [rows, packed] = [new Uint8Array(STRIPE * storedBytes(type, columns)), new Int32Array(most * words)];
    for (let first = 0; first < stripes; first += most) {
      const count = Math.min(most, stripes - first);
      for (let index = 0; index < count; index++) {
        readRows(weight, integers.top + (first + index) * STRIPE, rows);
        repack(type, columns, rows, packed.subarray(index * words, (index + 1) * words));
      }
      await this.gpu.finish();
      this.gpu.write(buffer, 4 * first * words, packed.subarray(0, count * words));
    }
  }
}

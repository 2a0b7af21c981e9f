/** Equal records of state, such as one for each slot, in as few buffers as a binding's limit allows. */
import { type Extent, roundUp } from './gpu.js';
import type { Kernel } from './kernels.js';
import type { Loading } from './ops/op.js';
import type { Step } from './step.js';

export interface Bank {
  readonly buffer: GPUBuffer;
  readonly firstRecord: number;
  readonly records: number;
}

const LANES = 256;

/** WebGPU has no command that copies within a buffer. */
const COPY: Kernel = {
  name: 'copy',
  lanes: LANES,
  code: /* wgsl */ `
    fn run(group: vec3u, lane: u32) {
      let i = group.x * ${LANES} + lane;
      if (i < p.count) { output[p.outputAt + i] = input[p.inputAt + i]; }
    }`,
};

export class Banks {
  readonly all: Bank[] = [];
  /** A multiple of 16. */
  readonly recordBytes: number;

  constructor(loading: Loading, records: number, recordBytes: number, what: string) {
    this.recordBytes = roundUp(recordBytes, 16);
    const most = Math.max(1, Math.floor(loading.gpu.bindingBytes / this.recordBytes));
    for (let firstRecord = 0; firstRecord < records; firstRecord += most) {
      const count = Math.min(most, records - firstRecord);
      this.all.push({ buffer: loading.allocate(count * this.recordBytes, what), firstRecord, records: count });
    }
  }

  extent(record: number, offset = 0, bytes = this.recordBytes): Extent {
    const { buffer, firstRecord } = this.all[Math.floor(record / this.all[0].records)];
    return { buffer, offset: (record - firstRecord) * this.recordBytes + offset, bytes };
  }

  /** Copies the first `bytes`, a multiple of 16, of one record to another. */
  copy(step: Step, from: number, to: number, bytes = this.recordBytes): void {
    const [source, target, count] = [this.extent(from), this.extent(to), bytes / 16];
    if (count === 0) return;
    step.launch({
      kernel: COPY,
      reads: { input: ['vec4u', source.buffer] },
      writes: { output: ['vec4u', target.buffer] },
      integers: { inputAt: source.offset / 16, outputAt: target.offset / 16, count },
      groups: [Math.ceil(count / LANES)],
      work: 16 * bytes,
    });
  }
}

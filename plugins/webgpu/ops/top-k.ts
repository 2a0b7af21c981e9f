/**
 * The highest logits of each row, on the device. A work-group sorts 1,024 entries and passes on the k highest and the
 * lowest, until one group has them all. An entry is a key that orders like its value, and the value's index.
 */
import type { RunOutput } from '../../../agent/backend/backend.js';
import type { Extent } from '../gpu.js';
import type { Kernel } from '../kernels.js';
import type { Step } from '../step.js';
import type { Loading } from './op.js';

export const MAX_TOP_K = 128;
const CHUNK = 1024;
const LANES = 256;
const BUFFERS = ['top-k', 'top-k, next round'];
const SIGN = 0x80000000;

/** NaN and the infinities get the key 0, below all numbers. */
const FROM_LOGITS = /* wgsl */ `
  let bits = select(input[at + i], 0, input[at + i] == ${SIGN});
  let key = select(bits | ${SIGN}, ~bits, bits >= ${SIGN});
  return vec2u(select(key, 0, (bits & 0x7f800000) == 0x7f800000), i);`;

function kernelOf(reading: string): Kernel {
  const code = /* wgsl */ `
    var<workgroup> entries: array<vec2u, ${CHUNK}>;
    fn entryAt(at: u32, i: u32) -> vec2u {
      if (i >= p.count) { return vec2u(0, 0xffffffff); }
      ${reading}
    }
    fn run(group: vec3u, lane: u32) {
      let first = group.x * ${CHUNK};
      for (var i = lane; i < ${CHUNK}; i += ${LANES}) { entries[i] = entryAt(group.y * p.inputPitch, first + i); }
      workgroupBarrier();
      // A bitonic sort
      for (var size = 2u; size <= ${CHUNK}; size *= 2) {
        for (var gap = size / 2; gap > 0; gap /= 2) {
          for (var pair = lane; pair < ${CHUNK / 2}; pair += ${LANES}) {
            let i = 2 * pair - (pair & (gap - 1));
            let a = entries[i];
            let b = entries[i + gap];
            if ((b.x > a.x || (b.x == a.x && b.y < a.y)) == ((i & size) == 0)) { entries[i] = b; entries[i + gap] = a; }
          }
          workgroupBarrier();
        }
      }
      let last = min(${CHUNK}, p.count - first) - 1;
      let to = group.y * p.outputPitch + group.x * (p.k + 1) + lane;
      if (lane <= p.k) { output[to] = entries[select(lane, last, lane == p.k)]; }
    }`;
  return { name: 'top-k', lanes: LANES, code };
}

const [FIRST_ROUND, LATER_ROUND] = [FROM_LOGITS, 'return input[at + i];'].map(kernelOf);

export function reserveTopK({ scratch, rows }: Loading, width: number): void {
  for (const name of BUFFERS) scratch.reserve(name, 8 * rows * Math.ceil(width / CHUNK) * (MAX_TOP_K + 1));
}

/** Gives where the rows' k + 1 entries will be. */
export function topK(step: Step, logits: GPUBuffer, width: number, k: number): Extent {
  const { rows } = step.shape;
  let [input, count, inputPitch] = [logits, width, width];
  for (let round = 0; ; round++) {
    const [output, chunks] = [step.scratch.get(BUFFERS[round % 2]), Math.ceil(count / CHUNK)];
    const outputPitch = chunks * (k + 1);
    step.launch({
      kernel: round === 0 ? FIRST_ROUND : LATER_ROUND,
      reads: { input: [round === 0 ? 'u32' : 'vec2u', input] },
      writes: { output: ['vec2u', output] },
      integers: { count, k, inputPitch, outputPitch },
      groups: [chunks, rows],
      work: 1024 * rows * count,
    });
    if (chunks === 1) return { buffer: output, offset: 0, bytes: 8 * rows * outputPitch };
    // A last chunk of k entries or fewer has passed on just those.
    count = (chunks - 1) * (k + 1) + Math.min(k + 1, count - (chunks - 1) * CHUNK);
    [input, inputPitch] = [output, outputPitch];
  }
}

export function decodeTopK(entries: Uint32Array, k: number): RunOutput {
  const bits = new Uint32Array(entries.length / 2);
  const ids = new Int32Array((bits.length / (k + 1)) * k);
  for (let i = 0; i < bits.length; i++) {
    const key = entries[2 * i];
    // The key 0 becomes a NaN.
    bits[i] = key >= SIGN ? key ^ SIGN : ~key;
    if (i % (k + 1) < k) ids[i - Math.floor(i / (k + 1))] = entries[2 * i + 1];
  }
  return { output: new Float32Array(bits.buffer), ids };
}

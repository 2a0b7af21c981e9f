/** Cuts a step's commands into submissions that suit the driver's hang check and a byte rate, and sends them. */
import { setTimeout as sleep } from 'node:timers/promises';
import type { Extent, Gpu } from './gpu.js';
import type { Dispatch } from './kernels.js';

/** Linux resets an Adreno whose submission shows no progress for 500 ms. */
const LONGEST_SUBMISSION_MS = 100;
/** Holds until a step has been timed, and no GPU is taken to be slower. An Adreno 643 is rated at 20 times this. */
const LEAST_WORK_PER_MS = 2e7;
/** Under a byte rate, a submission reads what this long allows. */
const SLICE_MS = 10;
const MOST_CREDIT_MS = 2;
const MOST_GROUPS = 65_535;

declare global {
  /** Newer than TypeScript's declarations. */
  interface GPUComputePassEncoder {
    setImmediates(offset: number, data: Uint32Array): void;
  }
}

export interface Copy {
  readonly from: Extent;
  readonly to: GPUBuffer;
  readonly at: number;
}

export type Command = Dispatch | Copy;

export interface Submission {
  readonly commands: Command[];
  launches: number;
  work: number;
  bytes: number;
}

/** How much work fits a submission, by the time that the latest step took. */
export class Speed {
  private workPerMs = LEAST_WORK_PER_MS;

  /** A power of two, so that it seldom changes. */
  get budget(): number {
    return 2 ** Math.floor(Math.log2(this.workPerMs * LONGEST_SUBMISSION_MS));
  }

  /** The time includes the host's, so a small step says only that the device is at least this fast. */
  observe(work: number, ms: number): void {
    if (ms >= LONGEST_SUBMISSION_MS || work / ms > this.workPerMs)
      this.workPerMs = Math.max(LEAST_WORK_PER_MS, work / ms);
  }
}

function slicesOf(dispatch: Dispatch, share: number): Dispatch[] {
  const { groups, work = 0, bytes = 0 } = dispatch;
  const [all, y, z] = groups;
  const most = Math.min(Math.max(1, Math.floor(all / share)), MOST_GROUPS);
  if (most >= all) return [dispatch];
  return Array.from({ length: Math.ceil(all / most) }, (_, index) => {
    const count = Math.min(most, all - index * most);
    const parameters = dispatch.parameters.with(0, index * most);
    return { ...dispatch, parameters, groups: [count, y, z], work: (work * count) / all, bytes: (bytes * count) / all };
  });
}

export function cut(commands: readonly Command[], budget: number, bytesPerSecond: number): Submission[] {
  const mostBytes = bytesPerSecond > 0 ? (bytesPerSecond * SLICE_MS) / 1000 : Number.POSITIVE_INFINITY;
  const shareOf = (work: number, bytes: number) => Math.max(work / budget, bytes / mostBytes);
  const submissions: Submission[] = [{ commands: [], launches: 0, work: 0, bytes: 0 }];
  for (const command of commands) {
    const slices = 'from' in command ? [command] : slicesOf(command, shareOf(command.work ?? 0, command.bytes ?? 0));
    for (const slice of slices) {
      const { work = 0, bytes = 0 } = 'from' in slice ? {} : slice;
      let last = submissions[submissions.length - 1];
      if (work > 0 && last.work > 0 && shareOf(last.work + work, last.bytes + bytes) > 1) {
        last = { commands: [], launches: 0, work: 0, bytes: 0 };
        submissions.push(last);
      }
      last.commands.push(slice);
      last.launches += 'from' in slice ? 0 : 1;
      last.work += work;
      last.bytes += bytes;
    }
  }
  return submissions;
}

export function encode(device: GPUDevice, commands: readonly Command[]): GPUCommandBuffer {
  const encoder = device.createCommandEncoder();
  let pass: GPUComputePassEncoder | undefined;
  for (const command of commands) {
    if ('from' in command) {
      pass?.end();
      pass = undefined;
      encoder.copyBufferToBuffer(command.from.buffer, command.from.offset, command.to, command.at, command.from.bytes);
      continue;
    }
    const [x, y = 1, z = 1] = command.groups;
    pass ??= encoder.beginComputePass();
    pass.setPipeline(command.pipeline);
    pass.setBindGroup(0, command.bindGroup);
    pass.setImmediates(0, command.parameters);
    pass.dispatchWorkgroups(x, y, z);
  }
  pass?.end();
  return encoder.finish();
}

/** Sleeps after each submission until its bytes are due. It does not wait for the device. */
export async function send(gpu: Gpu, submissions: readonly Submission[], bytesPerSecond: number): Promise<void> {
  let dueAt = performance.now();
  for (const { commands, bytes } of submissions) {
    gpu.submit(encode(gpu.device, commands));
    if (bytesPerSecond === 0) continue;
    // Time lost in a stall is not made up for, or a burst would follow.
    dueAt += (1000 * bytes) / bytesPerSecond;
    while (performance.now() < dueAt) await sleep(dueAt - performance.now());
    dueAt = Math.max(dueAt, performance.now() - MOST_CREDIT_MS);
  }
}

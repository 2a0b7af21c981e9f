// A tiny recurrent model with three slots, and a fixed series of calls whose logits the CPU defines.
import { onTestFinished } from 'vitest';
import type { EngineEvent } from '../../agent/engine/types.js';
import { type Model, openModel } from '../../agent/model/model.js';
import type { LoadOptions } from '../../agent/runtime/loaded-model.js';
import { assertIdentical } from '../support/agreement.js';
import { generateModel } from '../support/generated-model.js';
import { openStepper, type Stepper } from '../support/stepper.js';

const model = await openModel(await generateModel({ family: 'qwen35', blocks: 4, type: 'Q8_0' }), { context: 64 });
export const WAIT = { timeout: 100_000 };

export async function open(options: LoadOptions = {}, subject: Model = model) {
  const events: EngineEvent[] = [];
  const defaults = {
    threads: 1,
    chunk: 16,
    slots: 3,
    maxOutputs: 4,
    onEvent: (event: EngineEvent) => events.push(event),
  };
  const stepper = await openStepper(subject, { ...defaults, ...options });
  onTestFinished(() => stepper.close());
  return { stepper, events };
}

/** Each run is a slot, its first position and a count. Every third row and the last return logits. */
export function step(stepper: Stepper, ...runs: [number, number, number][]) {
  const rows = runs.flatMap(([slot, start, count]) => Array.from({ length: count }, (_, row) => [slot, start + row]));
  return stepper.step({
    slots: Int32Array.from(rows, ([slot]) => slot),
    positions: Int32Array.from(rows, ([, position]) => position),
    tokens: Int32Array.from(rows, ([slot, position]) => 40 + 50 * slot + 3 * position),
    outputs: Int32Array.from([...rows.keys()].filter((row) => (rows.length - 1 - row) % 3 === 0)),
  });
}

/** Batches, forks and restarts sequences in three slots. */
export async function exercise(
  stepper: Stepper,
  between: () => Promise<unknown> = async () => {},
): Promise<Float32Array> {
  const logits: number[] = [];
  const calls = [
    () => step(stepper, [0, 0, 9], [1, 0, 7]),
    () => stepper.copy(0, 2, 9),
    () => step(stepper, [0, 9, 1], [1, 7, 2]),
    () => stepper.setPower('balanced'),
    () => step(stepper, [1, 9, 1]),
    () => stepper.copy(0, 1, 10),
    () => step(stepper, [2, 9, 3], [1, 10, 1], [0, 0, 2]),
    () => step(stepper, [0, 2, 1], [2, 12, 1]),
  ];
  for (const call of calls) {
    for (const value of (await call()) ?? []) logits.push(value);
    await between();
  }
  return Float32Array.from(logits);
}

let expected: Float32Array | undefined;

export async function expectCpuResults(got: Float32Array): Promise<void> {
  expected ??= await exercise((await open({ maxOutputs: 16 })).stepper);
  assertIdentical(got, expected);
}

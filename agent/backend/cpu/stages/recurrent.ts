/** The stages that carry state from row to row. A task takes some channels, or one head, through a whole sequence. */
import type { ConvOp, DeltaOp } from '../../../model/ops.js';
import type { Batch } from '../batch.js';
import { roundUp, rowStride } from '../formats.js';
import type { Job } from '../jobs.js';
import type { PlacedLayer } from '../placed-layer.js';
import {
  CHANNELS_PER_TASK,
  deltaEntryBytes,
  deltaVectorsBytes,
  followSequence,
  type Recurrence,
  replayLayout,
} from '../replay-log.js';

/** Given a slot's address. */
type RecurrenceOf = (slot: number, task: number) => Recurrence;

function convRecurrence(placed: PlacedLayer, op: ConvOp): RecurrenceOf {
  const { kernels, bytes } = placed.arena;
  const [input, output] = [placed.rows(op.input), placed.rows(op.output)];
  const { stride, width } = input;
  const { vector } = placed.resident(op);
  const silu = Number(op.activation === 'silu');
  const historyBytes = (op.taps - 1) * stride;
  return (slot, task) => {
    const offset = 4 * task * CHANNELS_PER_TASK;
    const channels = roundUp(Math.min(CHANNELS_PER_TASK, width - task * CHANNELS_PER_TASK), 4);
    let history = slot + offset;
    const copy = (to: number, from: number) => bytes.copyWithin(to, from, from + 4 * channels);
    const convolve = (from: number, to: number) =>
      kernels.conv(from + offset, to + offset, channels, vector + offset, history, op.taps, stride, silu);
    return {
      clear() {
        for (let at = history; at < history + historyBytes; at += stride) bytes.fill(0, at, at + 4 * channels);
      },
      branch() {
        for (let at = 0; at < historyBytes; at += stride) copy(placed.scratch + at, history + at);
        history = placed.scratch;
      },
      advance: (row) => convolve(input.address + row * stride, output.address + row * stride),
      record: (row, entry) => copy(entry + offset, input.address + row * stride + offset),
      replay: (entry) => convolve(entry, placed.scratch),
    };
  };
}

function softplus(x: number): number {
  return x > 20 ? x : Math.log1p(Math.exp(x));
}

function deltaRecurrence(placed: PlacedLayer, op: DeltaOp): RecurrenceOf {
  const { kernels, bytes, floats } = placed.arena;
  const { keyHeads, headSize, epsilon } = op;
  const [input, alpha, beta, output] = [op.input, op.alpha, op.beta, op.output].map((value) => placed.rows(value));
  const [headBytes, vectorBytes] = [4 * headSize, rowStride(headSize)];
  const matrixBytes = headSize * vectorBytes;
  const copiedMatrix = placed.scratch + deltaVectorsBytes(op);
  return (slot, head) => {
    let matrix = slot + head * matrixBytes;
    const headOf = (row: number, index: number) => input.address + row * input.stride + index * headBytes;
    const keyOf = (row: number) => headOf(row, keyHeads + (head % keyHeads));
    const valueIn = (row: number) => headOf(row, 2 * keyHeads + head);
    const decayOf = (row: number) =>
      Math.exp(op.decay[head] * softplus(floats[(alpha.address + row * alpha.stride) / 4 + head] + op.alphaBias[head]));
    const strengthOf = (row: number) => 1 / (1 + Math.exp(-floats[(beta.address + row * beta.stride) / 4 + head]));
    const partsOf = (entry: number) => [0, 1, 2].map((part) => entry + head * deltaEntryBytes(op) + part * vectorBytes);
    const update = (query: number, key: number, value: number, result: number, decay: number, strength: number) =>
      kernels.delta(query, key, value, result, matrix, headSize, decay, strength, epsilon, placed.scratch);
    return {
      clear: () => bytes.fill(0, matrix, matrix + matrixBytes),
      branch() {
        bytes.copyWithin(copiedMatrix, matrix, matrix + matrixBytes);
        matrix = copiedMatrix;
      },
      advance(row) {
        const result = output.address + row * output.stride + head * headBytes;
        update(headOf(row, head % keyHeads), keyOf(row), valueIn(row), result, decayOf(row), strengthOf(row));
      },
      record(row, entry) {
        const [key, value, factors] = partsOf(entry);
        bytes.copyWithin(key, keyOf(row), keyOf(row) + headBytes);
        bytes.copyWithin(value, valueIn(row), valueIn(row) + headBytes);
        floats.set([decayOf(row), strengthOf(row)], factors / 4);
      },
      replay(entry) {
        const [key, value, factors] = partsOf(entry);
        // The query has no part in the state, so the key stands in.
        update(key, key, value, copiedMatrix - vectorBytes, floats[factors / 4], floats[factors / 4 + 1]);
      },
    };
  };
}

export function recurrentStage(placed: PlacedLayer, op: ConvOp | DeltaOp): (batch: Pick<Batch, 'sequences'>) => Job {
  const recurrenceOf = op.op === 'conv' ? convRecurrence(placed, op) : deltaRecurrence(placed, op);
  const layout = replayLayout(op);
  const { state } = placed.resident(op);
  const words = new Int32Array(placed.arena.bytes.buffer);
  return ({ sequences }) => ({
    tasks: sequences.length * layout.tasks,
    bytes: sequences.length * layout.stateBytes,
    run(index) {
      const [sequence, task] = [sequences[Math.floor(index / layout.tasks)], index % layout.tasks];
      const slot = state + sequence.slot * layout.slotBytes;
      followSequence(recurrenceOf(slot, task), sequence, words, layout, slot, task);
    },
  });
}

/** Brings a slot's state to `length` positions, and empties its replay log: a sequence of no rows does just that. */
export function settleReplayLog(placed: PlacedLayer, op: ConvOp | DeltaOp, slot: number, length: number): void {
  const job = recurrentStage(placed, op)({ sequences: [{ slot, row: 0, position: length, count: 0, speculative: 0 }] });
  for (let task = 0; task < job.tasks; task++) job.run(task, 1);
}

/** The rows of one run, and what they may be. */
import { HexlingError } from '../../errors.js';
import { AXES, type Layer } from '../../model/ops.js';
import { MAX_SPECULATIVE_ROWS, type RunRequest, type SessionOptions } from '../backend.js';

/** Adjacent rows of one slot. */
export interface Sequence {
  readonly slot: number;
  readonly row: number;
  readonly position: number;
  count: number;
  /** Of its rows, at the end. */
  speculative: number;
}

type PerRow = Pick<RunRequest, 'slots' | 'positions' | 'tokens' | 'coordinates' | 'side'>;

export interface Batch extends Required<PerRow> {
  readonly count: number;
  readonly sequences: readonly Sequence[];
}

export function batchOf(rows: PerRow & Pick<RunRequest, 'speculative'>): Batch {
  const { slots, positions, tokens, coordinates = new Int32Array(0), side = new Float32Array(0), speculative } = rows;
  const sequences: Sequence[] = [];
  slots.forEach((slot, row) => {
    if (sequences.at(-1)?.slot !== slot)
      sequences.push({ slot, row, position: positions[row], count: 0, speculative: 0 });
    const sequence = sequences[sequences.length - 1];
    sequence.count++;
    if (speculative?.includes(row)) sequence.speculative++;
  });
  return { slots, positions, tokens, coordinates, side, count: slots.length, sequences };
}

export function pickRows({ slots, positions, tokens, coordinates, side, count }: Batch, rows: Int32Array): Batch {
  const pick = <Values extends Int32Array | Float32Array>(values: Values): Values => {
    const width = values.length / count;
    const picked = values.slice(0, rows.length * width) as Values;
    for (const [at, row] of rows.entries()) picked.set(values.subarray(row * width, (row + 1) * width), at * width);
    return picked;
  };
  return batchOf({
    slots: pick(slots),
    positions: pick(positions),
    tokens: pick(tokens),
    coordinates: pick(coordinates),
    side: pick(side),
  });
}

export function insist(condition: boolean, complaint: string): asserts condition {
  if (!condition) throw new HexlingError('backend_failed', `cpu: ${complaint}`);
}

export function checkRange(what: string, value: number, least: number, most: number): void {
  const fits = Number.isInteger(value) && value >= least && value <= most;
  if (!fits) insist(false, `${what} ${value} is outside ${least} to ${most}`);
}

/** What the layers' ops ask of the rows. Returns how many positions a sequence may have. */
function checkOps(layers: readonly Layer[], { side, count, sequences }: Batch, session: SessionOptions): number {
  let isCausal = false;
  for (const { name, ops } of layers) {
    for (const op of ops) {
      if (op.op === 'side') checkRange('side column', op.offset + op.width - 1, 0, side.length / count - 1);
      if (op.op !== 'attention') continue;
      isCausal ||= op.cache === 'own' || op.cache === 'shared';
      const isCut = op.cache === 'none' && sequences.some(({ position }) => position > 0);
      if (isCut) insist(false, `layer ${name} takes whole sequences, from position 0`);
    }
  }
  return isCausal ? session.context : Math.max(session.context, session.maxRows);
}

/** The kernels check nothing, and a row out of range would overwrite its neighbours. */
export function checkRows(request: RunRequest, layers: readonly Layer[], session: SessionOptions): void {
  const batch = batchOf(request);
  const { count, sequences, positions, coordinates, side } = batch;
  checkRange('row count', count, 1, session.maxRows);
  insist(positions.length === count, 'every row needs a slot and a position');
  insist(new Set(sequences.map(({ slot }) => slot)).size === sequences.length, "a slot's rows must be adjacent");
  const isWhole = [0, AXES * count].includes(coordinates.length) && side.length % count === 0;
  insist(isWhole, 'the coordinates and the side input must have whole rows');
  const longest = checkOps(layers, batch, session);
  const lastRows: number[] = [];
  for (const { slot, row, position, count: length, speculative } of sequences) {
    checkRange('slot', slot, 0, session.slots - 1);
    checkRange('position', position, 0, longest - length);
    const consecutive = positions.subarray(row, row + length).every((each, index) => each === position + index);
    insist(consecutive, "a slot's positions must be consecutive");
    checkRange('speculative row count', speculative, 0, Math.min(length - 1, MAX_SPECULATIVE_ROWS));
    for (let last = row + length - speculative; last < row + length; last++) lastRows.push(last);
  }
  insist(lastRows.join() === (request.speculative?.join() ?? ''), "speculative rows must be the last of their slot's");
  request.outputs.forEach((row, index) => {
    checkRange('output row', row, index > 0 ? request.outputs[index - 1] + 1 : 0, count - 1);
  });
}

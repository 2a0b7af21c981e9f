import type { RunRequest } from '../../../agent/backend/backend.js';
import type { SideOp } from '../../../agent/model/ops.js';
import { gather } from './gather.js';
import type { Encode, Loading } from './op.js';

/** Each range of columns has a buffer, so that no binding need hold all layers' side input. */
export function sideName({ offset, width }: SideOp): string {
  return `side input ${offset} to ${offset + width}`;
}

/** The op's columns of the side input. */
export function columnsOf({ offset, width }: SideOp, { side = new Float32Array(0), slots }: RunRequest): Float32Array {
  const rows = slots.length;
  const [columns, pitch] = [new Float32Array(rows * width), side.length / rows];
  for (let row = 0; row < rows; row++) columns.set(side.subarray(row * pitch + offset).subarray(0, width), row * width);
  return columns;
}

export function loadSide(op: SideOp, { scratch, session }: Loading): Encode {
  scratch.reserve(sideName(op), 4 * session.maxRows * op.width);
  return (step) => gather(step, scratch.get(sideName(op)), step.value(op.output), op.width);
}

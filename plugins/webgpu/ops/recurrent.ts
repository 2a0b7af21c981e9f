/**
 * The state of conv and delta. A slot's record has the state as it is saved, then a log of its speculative rows. The
 * state stops before those, and the next step replays the ones that were kept. A mark in the log is the position of
 * the first, or 0 if there is none.
 */
import { MAX_SPECULATIVE_ROWS } from '../../../agent/backend/backend.js';
import { opStateBytes } from '../../../agent/model/layer.js';
import type { ConvOp, DeltaOp } from '../../../agent/model/ops.js';
import { Banks } from '../banks.js';
import type { Launch } from '../kernels.js';
import { TABLE } from '../rows.js';
import type { Step } from '../step.js';
import type { Encode, Loading, StatefulOp } from './op.js';

/** The record of the span in `group.y` starts at `recordOf(span)` in `states`, if it `isHere`. */
export const RECURRENT = /* wgsl */ `${TABLE}
  fn isHere(span: Span) -> bool { return span.slot - p.firstRecord < p.records; }
  fn recordOf(span: Span) -> u32 { return (span.slot - p.firstRecord) * p.recordFloats; }
  fn rowsToReplay(span: Span, markAt: u32) -> u32 {
    let mark = u32(states[markAt]);
    return select(0, min(span.position - mark, ${MAX_SPECULATIVE_ROWS}), mark > 0 && span.position > mark);
  }
  fn markOf(span: Span) -> f32 {
    return select(0, f32(span.position + span.count - span.speculative), span.speculative > 0);
  }`;

export function loadRecurrent(
  op: ConvOp | DeltaOp,
  logFloats: number,
  loading: Loading,
  launchOf: (step: Step) => Launch,
): StatefulOp {
  const { gpu, session } = loading;
  const savedBytes = opStateBytes(op, 0);
  const banks = new Banks(loading, session.slots, savedBytes + 4 * logFloats, `a slot's ${op.op} state`);
  const encode: Encode = (step) => {
    const launch = launchOf(step);
    for (const { buffer, firstRecord, records } of banks.all) {
      step.launch({
        ...launch,
        reads: { ...launch.reads, ...step.table },
        writes: { ...launch.writes, states: ['f32', buffer] },
        integers: { ...launch.integers, firstRecord, records, recordFloats: banks.recordBytes / 4 },
        bytes: (savedBytes * step.shape.spans) / banks.all.length,
      });
    }
  };
  return {
    encode,
    state: {
      settle: encode,
      copy: (step, from, to) => banks.copy(step, from, to),
      save: async (slot) => ({ elementType: 'f32', bytes: await gpu.download([banks.extent(slot, 0, savedBytes)]) }),
      restore(slot, _, bytes) {
        const [{ buffer, offset }, record] = [banks.extent(slot), new Uint8Array(banks.recordBytes)];
        record.set(bytes);
        gpu.write(buffer, offset, record);
      },
    },
  };
}

/** Kernels index without bounds checks, so a request is checked first. plugins/common/run-check.c has the same rules. */
import { MAX_SPECULATIVE_ROWS, type RunRequest, type SessionOptions } from '../../agent/backend/backend.js';
import { HexlingError } from '../../agent/errors.js';
import { isHead, outputWidth, runsWhole } from '../../agent/model/layer.js';
import { AXES, type Layer, type Op } from '../../agent/model/ops.js';
import { MAX_TOP_K } from './ops/top-k.js';
import { type Span, spansOf } from './rows.js';

export function demand(holds: boolean, complaint: string): asserts holds {
  if (!holds) throw new HexlingError('internal', `${complaint}; please report this`);
}

const isWithin = (value: number, count: number) => value >= 0 && value < count;
const isAscending = (rows: Int32Array, count: number) =>
  rows.every((row, i) => isWithin(row, count) && (i === 0 || row > rows[i - 1]));
const isCausal = (op: Op) => op.op === 'attention' && (op.cache === 'own' || op.cache === 'shared');

function checkSpans(
  layers: readonly Layer[],
  request: RunRequest,
  spans: readonly Span[],
  session: SessionOptions,
): void {
  const { positions, speculative = new Int32Array(0) } = request;
  const reach = layers.some(({ ops }) => ops.some(isCausal))
    ? session.context
    : Math.max(session.context, session.maxRows);
  const misplaced = `speculative rows must be the last of their slot's, not its first, and at most ${MAX_SPECULATIVE_ROWS}`;
  demand(new Set(spans.map(({ slot }) => slot)).size === spans.length, "a slot's rows are not adjacent");
  demand(isAscending(speculative, positions.length), misplaced);
  for (const { slot, first, position, count, speculative: unsure } of spans) {
    const isInside = isWithin(slot, session.slots) && position >= 0 && position + count <= reach;
    demand(isInside, `slot ${slot}, position ${position + count - 1} is outside the session`);
    demand(
      positions.subarray(first, first + count).every((each, i) => each === position + i),
      `the rows of slot ${slot} are not consecutive`,
    );
    const areLast = speculative.every((row) => row < first || row >= first + count - unsure);
    demand(areLast && unsure < count && unsure <= MAX_SPECULATIVE_ROWS, misplaced);
  }
  const isWhole = spans.every(({ position }) => position === 0);
  demand(isWhole || !layers.some(runsWhole), 'unmasked attention takes whole sequences, from position 0');
}

function checkLayers(layers: readonly Layer[], { positions, tokens, side }: RunRequest): void {
  for (const [index, layer] of layers.entries()) {
    const isFed = index === 0 || layer.inputWidth === outputWidth(layers[index - 1]);
    if (!isFed) demand(false, `layer ${layer.name} does not take what the layer before it gives`);
    for (const op of layer.ops) {
      if (op.op === 'side') {
        const width = (side?.length ?? 0) / positions.length;
        demand(
          Number.isInteger(width) && op.offset + op.width <= width,
          `layer ${layer.name} reads past the side input`,
        );
      } else if (op.op === 'embed') {
        const stray = (op.byPosition ? positions : tokens).find((row) => !isWithin(row, op.weight.rows));
        demand(stray === undefined, `${op.byPosition ? 'position' : 'token'} ${stray} is not in ${op.weight.name}`);
      }
    }
  }
}

export function checkRun(layers: readonly Layer[], request: RunRequest, session: SessionOptions): void {
  const { slots, positions, tokens, input, outputs, coordinates, topK = 0, chain = 0 } = request;
  const [rows, last] = [slots.length, layers[layers.length - 1]];
  demand(
    layers.length > 0 && rows > 0 && rows <= session.maxRows,
    `a run takes layers, and 1 to ${session.maxRows} rows`,
  );
  const lengthsFit =
    positions.length === rows && tokens.length === rows && input.length === rows * layers[0].inputWidth;
  demand(lengthsFit && [0, AXES * rows].includes(coordinates?.length ?? 0), `the inputs are not those of ${rows} rows`);
  demand(isAscending(outputs, rows), 'the rows to return are not ascending rows of the request');
  demand(chain === 0 && topK <= MAX_TOP_K, 'the run asks for a capability that this plugin does not offer');
  demand(topK <= (isHead(last) ? outputWidth(last) : 0), `layer ${last.name} is no output head with ${topK} values`);
  checkSpans(layers, request, spansOf(request), session);
  checkLayers(layers, request);
}

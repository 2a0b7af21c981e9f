/**
 * Attention with a running softmax. A work-group takes some queries of one span and KV head, through a segment of the
 * keys, 64 at a time: a lane scores one key for all the queries, then sums two dimensions of the values for all of them.
 */
import type { AttentionOp } from '../../../agent/model/ops.js';
import { type Kernel, unrolled } from '../kernels.js';
import { TABLE } from '../rows.js';
import { elementOf } from './elementwise.js';
import { pitchOf } from './kv-cache.js';

export const KEYS = 64;
/** Stands for −∞, which WGSL does not have. */
const LOWEST = '-3e38';
/** Values whose loads are in flight at once. */
const VALUES_AT_ONCE = 8;

/** For the span's row at `offset`: the keys from `start` up to `end`. */
function visibleRange(op: AttentionOp): string {
  if (op.cache === 'cross') return 'vec2u(0, p.capacity)';
  if (op.cache === 'none') return 'vec2u(span.first, span.first + span.count)';
  return 'vec2u(max(span.position + offset + 1, p.window) - p.window, span.position + offset + 1)';
}

/** Floats that a segment leaves for a head: its weighted sum of values, its highest score, and its sum of weights. */
export const segmentFloats = ({ headSize }: AttentionOp): number => headSize + 2;

/** `queries` is a multiple of 4. With `inSegments`, the output is what `merging` reads. */
export function attentionKernel(op: AttentionOp, queries: number, inSegments: boolean): Kernel {
  const { heads, kvHeads, headSize } = op;
  const [pitch, fours, sharing] = [pitchOf(op), queries / 4, heads / kvHeads];
  const words = Math.ceil(pitch / 2 / KEYS);
  const eachFour = (line: (f: number) => string) => unrolled(fours, line);
  const eachSum = (line: (f: number, w: number) => string) => eachFour((f) => unrolled(words, (w) => line(f, w)));
  const placeOf = (key: string) => ('window' in op && op.window ? `(${key}) % p.capacity` : key);
  const scoring = (f: number) =>
    unrolled(8, (i) => `score${f} += queries[(8 * v + ${i}) * ${fours} + ${f}] * k${i >> 1}[${i & 1}];`);
  const weighing = (f: number) => /* wgsl */ `
    let raised${f} = max(peak${f}, highest${f});
    let fade${f} = exp(max(peak${f} - raised${f}, vec4f(-200)));
    let own${f} = select(vec4f(), exp(score${f} - raised${f}), seen${f});
    peak${f} = raised${f};
    ownTotal${f} = ownTotal${f} * fade${f} + own${f};
    weights[${f * KEYS} + lane] = own${f};`;
  const addValue = (key: string) => /* wgsl */ `{
    let at = (origin + ${placeOf(`tile + ${key}`)}) * ${pitch / 2};
    ${unrolled(words, (w) => `let v${w} = unpack2x16float(values[at + min(lane + ${w * KEYS}, ${pitch / 2 - 1})]);`)}
    ${eachFour((f) => `let weight${f} = weights[${f * KEYS} + ${key}];`)}
    ${eachSum((f, w) => `even${f}_${w} += weight${f} * v${w}.x; odd${f}_${w} += weight${f} * v${w}.y;`)}
  }`;
  const storing = (f: number, i: number) => /* wgsl */ `
    if (first + ${4 * f + i} < count) {
      let head = headOf(span, kvHead, first + ${4 * f + i});
      let at = ${inSegments ? `(head * p.segments + segment) * ${segmentFloats(op)}` : `head * ${headSize}`};
      let scale = ${inSegments ? '1f' : `1 / total${f}[${i}]`};
      ${unrolled(words, (w) => `put(at, lane + ${w * KEYS}, scale * vec2f(even${f}_${w}[${i}], odd${f}_${w}[${i}]));`)}
      ${inSegments ? `if (lane < 2) { output[at + ${headSize} + lane] = vec2f(peak${f}[${i}], total${f}[${i}])[lane]; }` : ''}
    }`;
  /** Leaves in `into`, for each four queries, `combine` over the lanes' `own`. */
  const reducing = (own: string, into: string, combine: (a: string, b: string) => string) => {
    const over = (item: (i: number) => string) =>
      Array.from({ length: 8 }, (_, i) => item(i)).reduce((a, b) => combine(a, b));
    return /* wgsl */ `
      ${eachFour((f) => `weights[${f * KEYS} + lane] = ${own}${f};`)}
      workgroupBarrier();
      if (lane < ${8 * fours}) { partial[lane] = ${over((i) => `weights[lane / 8 * ${KEYS} + lane % 8 + ${8 * i}]`)}; }
      workgroupBarrier();
      ${eachFour((f) => `let ${into}${f} = ${over((i) => `partial[${8 * f + i}]`)};`)}`;
  };
  const code = /* wgsl */ `${TABLE}
    // An element holds one number of each of four queries.
    var<workgroup> queries: array<vec4f, ${pitch * fours}>;
    var<workgroup> weights: array<vec4f, ${KEYS * fours}>;
    var<workgroup> partial: array<vec4f, ${8 * fours}>;
    // A span's queries for one KV head are numbered row by row.
    fn headOf(span: Span, kvHead: u32, index: u32) -> u32 {
      return (span.first + index / ${sharing}) * ${heads} + kvHead * ${sharing} + index % ${sharing};
    }
    fn visible(span: Span, index: u32) -> vec2u {
      let offset = index / ${sharing};
      return ${visibleRange(op)};
    }
    fn sees(span: Span, first: u32, key: u32) -> vec4<bool> {
      ${unrolled(4, (q) => `let range${q} = visible(span, first + ${q});`)}
      return vec4(${unrolled(4, (q) => `(key >= range${q}.x && key < range${q}.y)`, ', ')});
    }
    fn fourQueries(span: Span, kvHead: u32, first: u32, dimension: u32) -> vec4f {
      if (dimension >= ${headSize}) { return vec4f(); }
      let indices = min(first + vec4u(0, 1, 2, 3), vec4u(span.count * ${sharing} - 1));
      return p.scale * vec4f(${unrolled(4, (q) => `query[headOf(span, kvHead, indices[${q}]) * ${headSize} + dimension]`, ', ')});
    }
    fn put(at: u32, index: u32, pair: vec2f) {
      if (2 * index < ${headSize}) { output[at + 2 * index] = pair.x; }
      if (2 * index + 1 < ${headSize}) { output[at + 2 * index + 1] = pair.y; }
    }
    fn run(group: vec3u, lane: u32) {
      let span = table[group.y].span;
      let kvHead = group.x % ${kvHeads};
      let segment = group.x / ${kvHeads} % p.segments;
      let first = group.x / ${kvHeads} / p.segments * ${queries};
      let count = span.count * ${sharing};
      let record = ${op.cache === 'none' ? '' : `span.slot * ${kvHeads} + `}kvHead - p.firstRecord;
      if (first >= count || record >= p.records) { return; }
      let origin = record * p.capacity;
      let whole = vec2u(visible(span, first).x, visible(span, min(first + ${queries}, count) - 1).y);
      let share = (whole.y - whole.x + p.segments - 1) / p.segments;
      let start = whole.x + segment * share;
      let end = min(start + share, whole.y);

      for (var i = lane; i < ${pitch}; i += ${KEYS}) {
        ${eachFour((f) => `queries[i * ${fours} + ${f}] = fourQueries(span, kvHead, first + ${4 * f}, i);`)}
      }
      ${eachFour((f) => `var peak${f} = vec4f(${LOWEST}); var ownTotal${f} = vec4f();`)}
      ${eachSum((f, w) => `var even${f}_${w} = vec4f(); var odd${f}_${w} = vec4f();`)}
      workgroupBarrier();

      for (var tile = start; tile < end; tile += ${KEYS}) {
        let key = tile + lane;
        ${eachFour((f) => `var score${f} = vec4f();`)}
        if (key < end) {
          let at = (origin + ${placeOf('key')}) * ${pitch / 8};
          for (var v = 0u; v < ${pitch / 8}; v++) {
            let halves = keys[at + v];
            ${unrolled(4, (i) => `let k${i} = unpack2x16float(halves[${i}]);`)}
            ${eachFour(scoring)}
          }
        }
        ${eachFour((f) => `let seen${f} = vec4(key < end) & sees(span, first + ${4 * f}, key);`)}
        ${eachFour((f) => `score${f} = select(vec4f(${LOWEST}), score${f}, seen${f});`)}
        ${reducing('score', 'highest', (a, b) => `max(${a}, ${b})`)}
        ${eachFour(weighing)}
        ${eachSum((f, w) => `even${f}_${w} *= fade${f}; odd${f}_${w} *= fade${f};`)}
        workgroupBarrier();
        let filled = min(${KEYS}, end - tile);
        var j = 0u;
        for (; j + ${VALUES_AT_ONCE} <= filled; j += ${VALUES_AT_ONCE}) {
          ${unrolled(VALUES_AT_ONCE, (i) => addValue(`j + ${i}`))}
        }
        for (; j < filled; j++) ${addValue('j')}
        workgroupBarrier();
      }
      ${reducing('ownTotal', 'total', (a, b) => `${a} + ${b}`)}
      ${eachFour((f) => unrolled(4, (i) => storing(f, i)))}
    }`;
  return { name: 'attention', lanes: KEYS, code };
}

/** Defines `merged(row, column)` for the elementwise kernel: the output, from `p.segments` segments. */
export function merging(op: AttentionOp): string {
  const { headSize, heads } = op;
  const { floats } = elementOf(headSize);
  return /* wgsl */ `
    fn merged(row: u32, element: u32) -> V {
      let column = ${floats} * element;
      let first = (row * ${heads} + column / ${headSize}) * p.segments;
      var peak = ${LOWEST}f;
      var total = 0f;
      var sum = V();
      for (var segment = first; segment < first + p.segments; segment++) {
        let at = segment * ${segmentFloats(op)};
        let raised = max(peak, segments[at + ${headSize}]);
        let fades = exp(max(vec2f(peak, segments[at + ${headSize}]) - raised, vec2f(-200)));
        peak = raised;
        total = total * fades.x + segments[at + ${headSize + 1}] * fades.y;
        sum = sum * fades.x + V(${unrolled(floats, (i) => `segments[at + column % ${headSize} + ${i}]`, ', ')}) * fades.y;
      }
      return sum / total;
    }`;
}

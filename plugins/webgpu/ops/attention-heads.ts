/** The launch before attention. A work-group takes one head of a row: it normalizes and turns it, and stores it. */
import type { AttentionOp, NormOp, RopeOp } from '../../../agent/model/ops.js';
import type { Bindings, Kernel } from '../kernels.js';
import { TABLE } from '../rows.js';
import type { Step } from '../step.js';
import { type CacheBank, pitchOf } from './kv-cache.js';
import { totalling } from './norm.js';
import type { Loading } from './op.js';
import { reserveTurns, turning } from './rope.js';

const LANES = 64;

/** The in-place ops on a query, key or value that this launch takes over. The norm is RMS, without a bias. */
export interface HeadOps {
  norm?: NormOp;
  rope?: RopeOp;
}

/** By value. */
export type HeadOpsOf = ReadonlyMap<string, HeadOps>;

/** Vulkan may round towards zero when it packs, so this rounds to the nearest half float first. */
const PACK = /* wgsl */ `
  fn packed(pair: vec2f) -> u32 {
    let bits = bitcast<vec2u>(pair);
    let nearest = (bits + 0xfff + ((bits >> vec2u(13)) & vec2u(1))) & vec2u(0xffffe000);
    let isFinite = (bits & vec2u(0x7f800000)) != vec2u(0x7f800000);
    return pack2x16float(bitcast<vec2f>(select(bits, nearest, isFinite)));
  }`;

/** The function that treats a head of the query, key or value. */
function treatment(op: AttentionOp, role: string, { norm, rope }: HeadOps): string {
  const { headSize, heads, kvHeads } = op;
  const each = `for (var i = lane; i < ${headSize}; i += ${LANES})`;
  const [record, place] =
    op.cache === 'none' ? ['', 'row'] : ['table[row].slot * KV_HEADS + ', 'table[row].position % p.capacity'];
  const normalizing = /* wgsl */ `
    let scale = inverseSqrt(total(lane, squares) / ${headSize} + p.${role}Epsilon);
    ${each} { head[i] *= scale${norm?.gain ? ` * ${role}Gain[i]` : ''}; }`;
  const storing = /* wgsl */ `
    for (var i = lane; i < ${pitchOf(op) / 2}; i += ${LANES}) {
      let pair = select(vec2f(), vec2f(head[2 * i], head[2 * i + 1]), 2 * i + vec2u(0, 1) < vec2u(${headSize}));
      ${role}s[(record * p.capacity + ${place}) * ${pitchOf(op) / 2} + i] = packed(pair);
    }`;
  return /* wgsl */ `
    fn ${role}Head(row: u32, index: u32, lane: u32) {
      let record = ${record}index / ${role === 'query' ? heads / kvHeads : 1} - p.firstRecord;
      if (record >= p.records) { return; }
      let at = (row * ${role === 'query' ? heads : kvHeads} + index) * ${headSize};
      var squares = 0f;
      ${each} { let x = ${role}[at + i]; head[i] = x; squares += x * x; }
      ${norm ? normalizing : ''}
      workgroupBarrier();
      ${rope ? `${turning(rope, LANES, 'head', '0', `${role}Turns`)} workgroupBarrier();` : ''}
      ${norm || rope ? `${each} { ${role}[at + i] = head[i]; }` : ''}
      ${role === 'query' ? '' : storing}
    }`;
}

export function loadHeads(
  op: AttentionOp,
  headOps: HeadOpsOf,
  loading: Loading,
): (step: Step, bank: CacheBank) => void {
  const values = {
    ...(headOps.has(op.query) && { query: op.query }),
    ...('key' in op && { key: op.key, value: op.value }),
  };
  let groups = 0;
  const roles = Object.entries(values).map(([role, value]) => {
    const ops = headOps.get(value) ?? {};
    const first = groups;
    groups += role === 'query' ? op.heads : op.kvHeads;
    const [gain, turns] = [
      ops.norm?.gain && loading.vector(ops.norm.gain),
      ops.rope && reserveTurns(ops.rope, loading),
    ];
    return {
      role,
      value,
      ops,
      gain,
      turns,
      call: `if (group.x < ${groups}) { ${role}Head(group.y, group.x - ${first}, lane); }`,
    };
  });
  if (roles.length === 0) return () => {};
  const code = /* wgsl */ `${TABLE}${PACK}${totalling(LANES)}
    const KV_HEADS = ${op.kvHeads};
    var<workgroup> head: array<f32, ${pitchOf(op)}>;
    ${roles.map(({ role, ops }) => treatment(op, role, ops)).join('')}
    fn run(group: vec3u, lane: u32) { ${roles.map(({ call }) => call).join(' else ')} }`;
  const kernel: Kernel = { name: 'attention heads', lanes: LANES, code };
  const floats = Object.fromEntries(roles.map(({ role, ops }) => [`${role}Epsilon`, ops.norm?.epsilon ?? 0]));
  return (step, bank) => {
    const reads: Record<string, Bindings[string]> = { ...step.table };
    const writes: Record<string, Bindings[string]> = { keys: ['u32', bank.keys], values: ['u32', bank.values] };
    for (const { role, value, gain, turns } of roles) {
      writes[role] = ['f32', step.value(value)];
      if (gain) reads[`${role}Gain`] = ['f32', gain];
      if (turns) reads[`${role}Turns`] = ['vec2f', step.scratch.get(turns)];
    }
    step.launch({ kernel, reads, writes, integers: bank.integers, floats, groups: [groups, step.shape.rows] });
  };
}

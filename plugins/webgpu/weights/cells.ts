/** WGSL that reads a cell of a matrix (see layout.ts), as byte codes or as floats. */
import { IQ4_LEVELS } from '../../../agent/model/quant/dequantize.js';
import { isQuantized, type WeightType } from '../../../agent/model/weight-types.js';
import { unrolled } from '../kernels.js';
import { LAYOUTS, type Layout, planesOf, STRIPE } from './layout.js';

/** Adrenos before generation 8 may flush subnormal half floats, which small scales are. */
const HALF = /* wgsl */ `
  fn half(bits: u32) -> f32 {
    let small = bitcast<f32>(bitcast<u32>(f32(bits & 0x3ff) * 0x1p-24f) | ((bits & 0x8000) << 16));
    return select(unpack2x16float(bits).x, small, (bits & 0x7c00) == 0);
  }`;

function levels(): string {
  const words = new Uint32Array(Uint8Array.from(IQ4_LEVELS, (level) => level + 128).buffer);
  const among = (first: number) =>
    `select(vec4u(${words[first]}), vec4u(${words[first + 1]}), (code & vec4u(4)) != vec4u())`;
  return /* wgsl */ `
    fn level(code: vec4u) -> vec4u {
      let four = select(${among(0)}, ${among(2)}, (code & vec4u(8)) != vec4u());
      return (four >> ((code & vec4u(3)) * 8)) & vec4u(255);
    }
    fn levels(codes: vec4u) -> vec4u {
      return ${unrolled(4, (byte) => `(level(codes >> vec4u(${8 * byte})) << vec4u(${8 * byte}))`, ' | ')};
    }`;
}

const vectorAt = (layout: Layout, index: number) =>
  `vectors[stripe / 4 + (cell * ${layout.vectors} + ${index}) * ${STRIPE} + within]`;

const locate = (layout: Layout) => /* wgsl */ `
  let stripe = row / ${STRIPE} * p.cells * ${planesOf(layout).end};
  let within = row % ${STRIPE};`;

/** The codes of the cell's first or second 16 weights. */
function codes(layout: Layout, side: number): string {
  if (layout.vectors === 2) return vectorAt(layout, side);
  const nibbles = `((${vectorAt(layout, 0)} >> vec4u(${4 * side})) & vec4u(0x0f0f0f0f))`;
  const high = (index: number) =>
    `vec4u(words[stripe + ${planesOf(layout).high} * p.cells + (cell * ${layout.highWords} + ${index}) * ${STRIPE} + within])`;
  if (layout.highWords === 1) {
    return `${nibbles} | (((${high(0)} >> (vec4u(0, 1, 2, 3) + ${4 * side})) & vec4u(0x01010101)) << vec4u(4))`;
  }
  if (layout.highWords === 2)
    return `${nibbles} | (((${high(side)} >> vec4u(0, 2, 4, 6)) & vec4u(0x03030303)) << vec4u(4))`;
  return layout.hasLevels ? `levels(${nibbles})` : nibbles;
}

function factors(layout: Layout): string {
  const { scales, supers } = planesOf(layout);
  const plane = `stripe + ${scales} * p.cells`;
  if (layout.scaleBytes === 4) {
    return `let own = words[${plane} + cell * ${STRIPE} + within]; let factors = vec2f(half(own), half(own >> 16));`;
  }
  const own = `let own = words[${plane} + cell * ${STRIPE / 2} + within / 2] >> (16 * (within & 1));`;
  if (!layout.hasSupers) return `${own} let factors = vec2f(half(own), 0);`;
  const second = layout.second === 'minimum' ? '-half(block >> 16)' : 'half(block)';
  return /* wgsl */ `${own}
    let block = words[stripe + ${supers} * p.cells + cell / 8 * ${STRIPE} + within];
    let factors = vec2f(half(block), ${second}) * vec2f(bitcast<vec2i>(vec2u(own << 24, own << 16)) >> vec2u(24));`;
}

/** Defines `readCodes(row, cell)`, for a quantized type. */
export function codeReader(type: WeightType): string {
  const layout = LAYOUTS[type];
  return /* wgsl */ `${HALF}${layout.hasLevels ? levels() : ''}
    // The factors are the scale, and the minimum or the second half's scale.
    struct Codes { first: vec4u, second: vec4u, factors: vec2f }
    fn readCodes(row: u32, cell: u32) -> Codes {
      ${locate(layout)}
      ${factors(layout)}
      return Codes(${codes(layout, 0)}, ${codes(layout, 1)}, factors);
    }`;
}

/** Weights 4 × `index` to 4 × `index` + 3 of the cell. */
function quad(type: WeightType, index: number): string {
  const layout = LAYOUTS[type];
  if (type === 'F32') return `bitcast<vec4f>(${vectorAt(layout, index)})`;
  const [low, high] = [0, 1].map((word) => `${vectorAt(layout, index >> 1)}[${2 * (index & 1) + word}]`);
  if (type === 'F16') return `vec4f(unpack2x16float(${low}), unpack2x16float(${high}))`;
  if (type === 'BF16')
    return `bitcast<vec4f>(vec4u(${low} << 16, ${low} & 0xffff0000, ${high} << 16, ${high} & 0xffff0000))`;
  const bytes = `vec4f(unpack4xU8(codes.${index < 4 ? 'first' : 'second'}[${index & 3}]))`;
  if (layout.second === 'minimum') return `${bytes} * codes.factors.x + codes.factors.y`;
  return `(${bytes} - ${layout.zero}) * codes.factors.${layout.second && index >= 4 ? 'y' : 'x'}`;
}

/** Defines `readFloats(row, cell)`, for any type. */
export function floatReader(type: WeightType): string {
  return /* wgsl */ `${isQuantized(type) ? codeReader(type) : ''}
    fn readFloats(row: u32, cell: u32) -> array<vec4f, 8> {
      ${isQuantized(type) ? 'let codes = readCodes(row, cell);' : locate(LAYOUTS[type])}
      return array(${unrolled(8, (index) => quad(type, index), ',\n')});
    }`;
}

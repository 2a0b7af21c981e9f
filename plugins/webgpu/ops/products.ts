/** WGSL that the matrix kernels share: their operands, the product of two cells, and the storing of results. */
import type { WeightType } from '../../../agent/model/weight-types.js';
import { unrolled } from '../kernels.js';
import { codeReader, floatReader } from '../weights/cells.js';
import { LAYOUTS } from '../weights/layout.js';

export interface Operands {
  readonly type: WeightType;
  /** `ragged` is floats whose rows end within a cell. */
  readonly input: 'int8' | 'floats' | 'ragged';
}

/** Up to three products of one input run as one matrix. Their rows end at `p.end0`, `p.end1` and `p.end2`. */
export const MOST_STACKED = 3;

const STORE = /* wgsl */ `
  fn store(token: u32, rowOfPart: u32, sum: f32) {
    if (token >= p.rows || rowOfPart >= p.height) { return; }
    let row = p.top + rowOfPart;
    var value = sum;
    if (p.hasBias != 0) { value += bias[row]; }
    if (row < p.end0) {
      if (p.accumulates != 0) { value += output0[token * p.end0 + row]; }
      output0[token * p.end0 + row] = value;
    } else if (row < p.end1) {
      output1[token * (p.end1 - p.end0) + row - p.end0] = value;
    } else {
      output2[token * (p.end2 - p.end1) + row - p.end1] = value;
    }
  }`;

const dots = (left: string, right: string) => unrolled(4, (i) => `dot4U8Packed(${left}[${i}], ${right}[${i}])`, ' + ');

/**
 * Both operands are unsigned, as Adreno has an instruction only for those. With codes c and u, and a = u − 128:
 *
 *     Σ (c − zero) a  =  Σ c u  −  128 Σ c  −  zero Σ a
 *
 * The second term comes with the weights and the third with the activations, so a product only starts from their sum.
 */
function int8Operands(type: WeightType): string {
  const { zero, second, vectors, hasLevels } = LAYOUTS[type];
  // Four codes of up to six bits can be added in a byte.
  const sumOf = (codes: string) =>
    vectors === 1 && !hasLevels
      ? `dot4U8Packed(dot(${codes}, vec4u(1)), 0x01010101)`
      : dots(codes, 'vec4u(0x01010101)');
  const scaled = (scale: string, integer: string) => `bitcast<f32>(${scale}) * step * f32(bitcast<i32>(${integer}))`;
  const [first, last] = [dots('w.first', 'a.first'), dots('w.second', 'a.second')];
  const forms = {
    plain: {
      weights: ['vec2u', 'scales.x, sums.x + sums.y'],
      activations: ['vec2u', `f.x, 0 - ${zero} * (f.y + f.z)`],
      product: scaled('w.terms.x', `w.terms.y + a.terms.y + ${first} + ${last}`),
    },
    minimum: {
      weights: ['vec4u', 'scales.x, sums.x + sums.y, scales.y, 0'],
      activations: ['vec2u', 'f.x, bitcast<u32>(bitcast<f32>(f.x) * f32(bitcast<i32>(f.y + f.z)))'],
      product: `${scaled('w.terms.x', `w.terms.y + ${first} + ${last}`)}
        + bitcast<f32>(w.terms.z) * bitcast<f32>(a.terms.y)`,
    },
    scale: {
      weights: ['vec4u', 'scales.x, sums.x, scales.y, sums.y'],
      activations: ['vec4u', `f.x, 0 - ${zero} * f.yz, 0`],
      product: `${scaled('w.terms.x', `w.terms.y + a.terms.y + ${first}`)}
        + ${scaled('w.terms.z', `w.terms.w + a.terms.z + ${last}`)}`,
    },
  };
  const { weights, activations, product } = forms[second ?? 'plain'];
  return /* wgsl */ `${codeReader(type)}
    alias WeightTerms = ${weights[0]};
    alias ActivationTerms = ${activations[0]};
    struct Weights { first: vec4u, second: vec4u, terms: WeightTerms }
    struct Activations { first: vec4u, second: vec4u, terms: ActivationTerms }
    fn readWeights(row: u32, cell: u32) -> Weights {
      let codes = readCodes(row, cell);
      let scales = bitcast<vec2u>(codes.factors);
      let sums = 0 - 128 * vec2u(${sumOf('codes.first')}, ${sumOf('codes.second')});
      return Weights(codes.first, codes.second, WeightTerms(${weights[1]}));
    }
    fn readActivations(token: u32, cell: u32) -> Activations {
      let at = 3 * cell * p.rows + token;
      let f = input[at + 2 * p.rows];
      return Activations(input[at], input[at + p.rows], ActivationTerms(${activations[1]}));
    }
    fn addProduct(sum: f32, w: Weights, a: Activations) -> f32 {
      let step = bitcast<f32>(a.terms.x);
      return sum + ${product};
    }`;
}

function floatOperands({ type, input }: Operands): string {
  const ragged = /* wgsl */ `
    let columns = 4 * quad + vec4u(0, 1, 2, 3);
    let at = token * p.width + min(columns, vec4u(p.width - 1));
    return select(vec4f(), vec4f(input[at.x], input[at.y], input[at.z], input[at.w]), columns < vec4u(p.width));`;
  return /* wgsl */ `${floatReader(type)}
    fn readQuad(token: u32, quad: u32) -> vec4f {
      ${input === 'ragged' ? ragged : 'return input[token * 8 * p.cells + quad];'}
    }
    fn addProduct(sum: f32, w: vec4f, x: vec4f) -> f32 {
      return fma(w.w, x.w, fma(w.z, x.z, fma(w.y, x.y, fma(w.x, x.x, sum))));
    }`;
}

export function productFunctions(operands: Operands): string {
  return `${operands.input === 'int8' ? int8Operands(operands.type) : floatOperands(operands)}${STORE}`;
}

/** Prefill: tiles of weights and activations pass through workgroup memory. A weight is widened once, as it enters. */
import { type Kernel, unrolled } from '../kernels.js';
import type { Tile } from '../variants.js';
import { type Operands, productFunctions } from './products.js';

const lanesOf = ({ rows, tokens, laneRows, laneTokens }: Tile) => (rows / laneRows) * (tokens / laneTokens);

/** A lane's r-th row and t-th token within the tile. Neighbouring lanes have neighbouring rows, and the same tokens. */
const rowOf = ({ rows, laneRows }: Tile, r: number) => `rowLane + ${(r * rows) / laneRows}`;
const tokenOf = ({ laneTokens }: Tile, t: number | string) => `tokenLane * ${laneTokens} + ${t}`;

/** Adds the products of the lane's weights with each of its tokens' `activations`. */
function addProducts({ laneRows, laneTokens }: Tile, activations: (t: number) => string): string {
  const add = (t: number) => unrolled(laneRows, (r) => `sum${r}_${t} = addProduct(sum${r}_${t}, w${r}, a);`);
  return unrolled(laneTokens, (t) => `{ let a = ${activations(t)}; ${add(t)} }`);
}

/** Runs `body` with `i` from 0 to `count` − 1, shared among the lanes. */
const shared = (tile: Tile, count: number, body: string) =>
  unrolled(Math.ceil(count / lanesOf(tile)), (pass) => {
    const isFull = (pass + 1) * lanesOf(tile) <= count;
    return `{ let i = lane + ${pass * lanesOf(tile)}; ${isFull ? body : `if (i < ${count}) { ${body} }`} }`;
  });

interface Loop {
  readonly memory: string;
  readonly loop: string;
}

function int8Loop(tile: Tile, subgroups: boolean): Loop {
  const { rows, tokens, laneRows, laneTokens } = tile;
  const depth = subgroups ? tile.subgroupDepth : tile.depth;
  const declare = (side: string, type: string, count: number) => /* wgsl */ `
    var<workgroup> ${side}Firsts: array<vec4u, ${count}>;
    var<workgroup> ${side}Seconds: array<vec4u, ${count}>;
    var<workgroup> ${side}Terms: array<${type}, ${count}>;`;
  const put = (side: string, read: string, first: string, count: number, end: string) => /* wgsl */ `
    let x = ${read}(min(${first} + i % ${count}, ${end} - 1), min(cell + i / ${count}, p.cells - 1));
    ${side}Firsts[i] = x.first;
    ${side}Seconds[i] = x.second;
    ${side}Terms[i] = x.terms;`;
  const get = (side: string, at: string) => `${side}Firsts[${at}], ${side}Seconds[${at}], ${side}Terms[${at}]`;
  const stored = (t: number | string) => `Activations(${get('activation', `d * ${tokens} + ${tokenOf(tile, t)}`)})`;
  // Each lane holds one of the tokens that it shares with its neighbours.
  const shuffled = (t: number) => {
    const holder = `(within & ~${laneTokens - 1}u) + ${t}`;
    return `Activations(${['first', 'second', 'terms'].map((part) => `subgroupShuffle(held.${part}, ${holder})`)})`;
  };
  return {
    memory: declare('weight', 'WeightTerms', depth * rows) + declare('activation', 'ActivationTerms', depth * tokens),
    loop: /* wgsl */ `
      for (var cell = 0u; cell < p.cells; cell += ${depth}) {
        ${shared(tile, depth * rows, put('weight', 'readWeights', 'top', rows, 'p.height'))}
        ${shared(tile, depth * tokens, put('activation', 'readActivations', 'left', tokens, 'p.rows'))}
        workgroupBarrier();
        for (var d = 0u; d < min(${depth}, p.cells - cell); d++) {
          ${unrolled(laneRows, (r) => `let w${r} = Weights(${get('weight', `d * ${rows} + ${rowOf(tile, r)}`)});`)}
          ${subgroups ? `let held = ${stored(`lane % ${laneTokens}`)};` : ''}
          ${addProducts(tile, subgroups ? shuffled : stored)}
        }
        workgroupBarrier();
      }`,
  };
}

function floatLoop(tile: Tile): Loop {
  const { rows, tokens, laneRows, floatDepth } = tile;
  // The spare column spreads the eight lanes that fill one token over all banks.
  const pitch = tokens + 1;
  const putWeights = /* wgsl */ `
    let x = readFloats(min(top + i, p.height - 1), cell);
    ${unrolled(8, (quad) => `weightQuads[${quad * rows} + i] = x[${quad}];`)}`;
  const putInputs = /* wgsl */ `
    inputQuads[i % 8 * ${pitch} + i / 8] = readQuad(min(left + i / 8, p.rows - 1), 8 * cell + i % 8);`;
  const addQuad = (index: number) => /* wgsl */ `{
    let quad = first + ${index};
    ${unrolled(laneRows, (r) => `let w${r} = weightQuads[quad * ${rows} + ${rowOf(tile, r)}];`)}
    ${addProducts(tile, (t) => `inputQuads[quad * ${pitch} + ${tokenOf(tile, t)}]`)}
  }`;
  return {
    memory: /* wgsl */ `
      var<workgroup> weightQuads: array<vec4f, ${8 * rows}>;
      var<workgroup> inputQuads: array<vec4f, ${8 * pitch}>;`,
    loop: /* wgsl */ `
      for (var cell = 0u; cell < p.cells; cell++) {
        ${shared(tile, rows, putWeights)}
        ${shared(tile, 8 * tokens, putInputs)}
        workgroupBarrier();
        for (var first = 0u; first < 8; first += ${floatDepth}) { ${unrolled(floatDepth, addQuad)} }
        workgroupBarrier();
      }`,
  };
}

export function tileKernel(operands: Operands, tile: Tile, subgroups: boolean): Kernel {
  const { rows, tokens, laneRows, laneTokens } = tile;
  const isInt8 = operands.input === 'int8';
  const { memory, loop } = isInt8 ? int8Loop(tile, subgroups) : floatLoop(tile);
  const eachSum = (line: (r: number, t: number) => string) =>
    unrolled(laneTokens, (t) => unrolled(laneRows, (r) => line(r, t)));
  const code = /* wgsl */ `${productFunctions(operands)}${memory}
    fn run(group: vec3u, lane: u32) {
      let top = group.x * ${rows};
      let left = group.y * ${tokens};
      let rowLane = lane % ${rows / laneRows};
      let tokenLane = lane / ${rows / laneRows};
      ${eachSum((r, t) => `var sum${r}_${t} = 0f;`)}
      ${loop}
      ${eachSum((r, t) => `store(left + ${tokenOf(tile, t)}, top + ${rowOf(tile, r)}, sum${r}_${t});`)}
    }`;
  return {
    name: `tile ${operands.type} ${operands.input}`,
    lanes: lanesOf(tile),
    code,
    usesSubgroups: isInt8 && subgroups,
  };
}

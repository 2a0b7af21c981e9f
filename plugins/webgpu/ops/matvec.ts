/** Decode: a few tokens from one pass over the weights. Lanes take slices of the columns, which are added at the end. */
import { type Kernel, unrolled } from '../kernels.js';
import type { Matvec } from '../variants.js';
import { type Operands, productFunctions } from './products.js';

export function matvecKernel(operands: Operands, { lanes, rows, laneRows, depth }: Matvec, tokens: number): Kernel {
  const rowLanes = rows / laneRows;
  const slices = lanes / rowLanes;
  const isInt8 = operands.input === 'int8';
  const eachSum = (line: (r: number, t: number) => string) =>
    unrolled(laneRows, (r) => unrolled(tokens, (t) => line(r, t)));
  const add = (t: number, weights: string, input: string) =>
    unrolled(laneRows, (r) => `sum${r}_${t} = addProduct(sum${r}_${t}, w${r}${weights}, ${input});`);
  const addToken = (t: number) =>
    isInt8
      ? `{ let a = readActivations(token${t}, at); ${add(t, '', 'a')} }`
      : unrolled(8, (quad) => `{ let x = readQuad(token${t}, 8 * at + ${quad}); ${add(t, `[${quad}]`, 'x')} }`);
  const addCell = (index: number) => /* wgsl */ `{
    let at = cell + ${index * slices};
    ${unrolled(laneRows, (r) => `let w${r} = ${isInt8 ? 'readWeights' : 'readFloats'}(row${r}, at);`)}
    ${unrolled(tokens, addToken)}
  }`;
  const deepLoop = /* wgsl */ `
    for (; cell + ${(depth - 1) * slices} < p.cells; cell += ${depth * slices}) { ${unrolled(depth, addCell)} }`;
  const code = /* wgsl */ `${productFunctions(operands)}
    var<workgroup> partial: array<f32, ${slices * tokens * rows}>;
    fn run(group: vec3u, lane: u32) {
      let rowLane = lane % ${rowLanes};
      let slice = lane / ${rowLanes};
      ${unrolled(laneRows, (r) => `let row${r} = min(group.x * ${rows} + rowLane + ${r * rowLanes}, p.height - 1);`)}
      ${unrolled(tokens, (t) => `let token${t} = min(group.y * ${tokens} + ${t}, p.rows - 1);`)}
      ${eachSum((r, t) => `var sum${r}_${t} = 0f;`)}
      var cell = slice;
      ${isInt8 && tokens === 1 && depth > 1 ? deepLoop : ''}
      for (; cell < p.cells; cell += ${slices}) ${addCell(0)}
      ${eachSum((r, t) => `partial[slice * ${tokens * rows} + ${t * rows + r * rowLanes} + rowLane] = sum${r}_${t};`)}
      workgroupBarrier();
      for (var i = lane; i < ${tokens * rows}; i += ${lanes}) {
        let sum = ${unrolled(slices, (slice) => `partial[${slice * tokens * rows} + i]`, ' + ')};
        store(group.y * ${tokens} + i / ${rows}, group.x * ${rows} + i % ${rows}, sum);
      }
    }`;
  return { name: `matvec ${operands.type} ${operands.input}`, lanes, code };
}

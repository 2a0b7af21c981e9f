/** Reports instruction packets per weight in the DSP library's matrix kernels. Run: npx tsx scripts/htp-packets.ts */
import { execFileSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { printTable } from '../agent/cli/output.js';
import { packagePath } from '../agent/util/package-path.js';

export const DSP_LIBRARY = packagePath('dist/plugins/htp/libhexling_htp_skel.so');

/** One `vrmpy` multiplies this many weights with one row's activations. */
const PRODUCTS_PER_INSTRUCTION = 128;

export interface InnerLoop {
  readonly format: string;
  /** Rows of activations that share one load of the weights. */
  readonly rows: number;
  readonly packets: number;
  /** Weights times rows, in one turn of the loop. */
  readonly products: number;
}

export function disassemble(library: string, objdump = 'llvm-objdump-19'): string {
  const flags = ['-d', '--no-show-raw-insn', '--mcpu=hexagonv68', '--mattr=+hvxv68,+hvx-length128b'];
  return execFileSync(objdump, [...flags, library], { encoding: 'utf8', maxBuffer: 2 ** 26 });
}

/** A kernel's hardware loop runs from the address that `loop0` names to the packet that ends with `:endloop0`. */
export function innerLoops(disassembly: string): InnerLoop[] {
  const kernels = disassembly.matchAll(/<dot_(\w+)_x(\d+)>:\n([\s\S]*?)\n\n/g);
  return [...kernels].map(([, format, rows, code]) => {
    const start = /loop0\(0x([0-9a-f]+)/.exec(code)?.[1];
    const body = new RegExp(`^ *${start}:[\\s\\S]*?:endloop0`, 'm').exec(code)?.[0];
    if (!body) throw new Error(`the compiler made no hardware loop of the ${format} kernel for ${rows} rows`);
    const count = (text: string): number => body.split(text).length - 1;
    return { format, rows: Number(rows), packets: count('{'), products: count('vrmpy(') * PRODUCTS_PER_INSTRUCTION };
  });
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const loops = innerLoops(disassemble(process.argv[2] ?? DSP_LIBRARY));
  const lines = loops.map(({ format, rows, packets, products }) => {
    return [format, rows, packets, products / rows, (packets / products).toFixed(4)];
  });
  printTable([['kernel', 'rows', 'packets', 'weights', 'packets per weight and row'], ...lines], [1, 2, 3, 4]);
}

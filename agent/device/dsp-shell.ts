/** The program that FastRPC starts on the DSP for each session. Without it, no session opens. */
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { parseDocument } from 'yaml';
import { listSystemFolder, readSystemFile } from './system-file.js';

export const DSP_SHELL = 'fastrpc_shell_unsigned_3';
const BASE = 'usr/share/qcom';
const USUAL_FOLDERS = ['usr/lib/rfsa/adsp', 'usr/lib/dsp', 'vendor/dsp'];

/** Searches as FastRPC's library does, which for the shell ignores DSP_LIBRARY_PATH. `root` stands in for `/`. */
export async function findDspShell(board: string | null, root = '/'): Promise<string | undefined> {
  let ofBoard: string[] = [];
  const settings = join(root, BASE, 'conf.d');
  for (const name of (await listSystemFolder(settings)).filter((each) => /\.ya?ml/.test(each)).sort()) {
    const document = parseDocument((await readSystemFile(join(settings, name))) ?? '');
    const folder = document.getIn(['machines', board, 'DSP_LIBRARY_PATH']);
    if (typeof folder === 'string') ofBoard = [join(BASE, folder)];
  }
  return [...ofBoard, ...USUAL_FOLDERS]
    .flatMap((folder) => ['cdsp', ''].map((inner) => join(root, folder, inner, DSP_SHELL)))
    .find((path) => existsSync(path));
}

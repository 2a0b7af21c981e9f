// The shipped DSP library as the DSP's loader will see it, and the host side as a board will build it.
import { execFileSync } from 'node:child_process';
import { copyFileSync, cpSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { buildPlugins } from '../../../scripts/build-plugins.js';
import { DSP_LIBRARY, disassemble, innerLoops } from '../../../scripts/htp-packets.js';
import { scratchFolder } from '../../support/cli.js';
import { tool } from '../../support/requirements.js';
import { canEmulate, copyOfPlugin, EmulatedBoard, LIBRARY_FILE, SESSION, SOURCES } from './emulated-board.js';

/** Adding a name means finding out that the firmware of every board exports it; see docs/bring-up.md. */
const REQUIRED_IMPORTS = `HAP_mmap_get HAP_mmap_put HAP_power_set memcpy memset qurt_futex_wait qurt_futex_wake
  qurt_hvx_lock qurt_hvx_unlock qurt_mem_cache_clean qurt_sleep qurt_thread_create qurt_thread_exit qurt_thread_get_id
  qurt_thread_get_priority qurt_thread_join`.split(/\s+/);
const OPTIONAL_IMPORTS = /^(compute_resource_\w+|HAP_perf_get_time_us|HAP_power_destroy_client)$/;

const crossCompiler = tool('aarch64-linux-gnu-gcc', 'apt install gcc-aarch64-linux-gnu');

const readelf = (flag: string, path = DSP_LIBRARY) =>
  execFileSync('llvm-readelf-19', [flag, path], { encoding: 'utf8' });

/** The lines that match, split into words. */
const table = (flag: string, line: RegExp) =>
  readelf(flag)
    .split('\n')
    .filter((each) => line.test(each))
    .map((each) => each.trim().split(/\s+/));

describe.skipIf(!canEmulate)('the DSP library', () => {
  test('is for Hexagon v68, and has the version tag, a SysV hash and no dependency', () => {
    expect(readelf('-h')).toMatch(/ELF32[\s\S]*DYN[\s\S]*Qualcomm Hexagon[\s\S]*Flags: +0x68\b/);
    expect(readelf('-d')).toMatch(/\(HEXAGON_VER\) +3\n/);
    expect(readelf('-d')).toContain('(HASH)');
    expect(readelf('-d')).not.toMatch(/NEEDED|TEXTREL|GNU_HASH|FLAGS_1|INIT/);
  });

  test('has exactly two segments, code and data, each starting on a page', () => {
    const segments = table('-l', /^ +LOAD/);
    expect(segments.map((words) => words.slice(6, -1).join(''))).toEqual(['RE', 'RW']);
    for (const [, offset, address] of segments) expect([Number(offset) % 4096, Number(address) % 4096]).toEqual([0, 0]);
    expect(readelf('-l')).not.toMatch(/GNU_RELRO|TLS/);
  });

  test('exports its entry alone, imports only what firmware is known to have, and has plain relocations', () => {
    const symbols = table('--dyn-syms', /GLOBAL|WEAK/).map(([, , , , binding, , section, name]) => {
      return { name, kind: section === 'UND' ? binding : 'export' };
    });
    const names = (kind: string) => symbols.filter((each) => each.kind === kind).map(({ name }) => name);
    expect(names('export')).toEqual(['hexling_htp_skel_handle_invoke']);
    expect(names('GLOBAL').filter((name) => !REQUIRED_IMPORTS.includes(name))).toEqual([]);
    expect(names('WEAK').filter((name) => !OPTIONAL_IMPORTS.test(name))).toEqual([]);
    const relocations = new Set(table('-r', /R_HEX/).map(([, , type]) => type));
    expect(relocations).toEqual(new Set(['R_HEX_GLOB_DAT', 'R_HEX_JMP_SLOT']));
  });

  test('has no float instruction, scalar or vector, and multiplies with HVX', () => {
    const code = disassemble(DSP_LIBRARY);
    expect(
      code.match(/\b[sd]f(add|sub|mpy|m[ai][xn]|cmp|recip|invsqrt|fixup)\w*|convert_\w+|\.(qf\d\d|[sh]f)\b/g),
    ).toBeNull();
    for (const instruction of ['vrmpy(', 'vdmpy(', 'l2fetch(']) expect(code).toContain(instruction);
  });

  test('keeps its matrix kernels tight', () => {
    const loops = innerLoops(disassemble(DSP_LIBRARY));
    expect(loops).toHaveLength(16);
    for (const { format, rows, packets, products } of loops) {
      expect(products, format).toBe(rows * 32 * 64);
      const [single, batched] = /^q[56]/.test(format) ? [0.022, 0.0125] : [0.014, 0.01];
      expect(packets / products, `${format} for ${rows} rows`).toBeLessThan(rows === 1 ? single : batched);
    }
  });

  test.each([
    ['a third segment', (elf: Buffer) => elf.writeUInt32LE(1, elf.readUInt32LE(28))],
    ['no version tag', (elf: Buffer) => elf.writeUInt32LE(2, elf.indexOf(Buffer.from('0100007003000000', 'hex')) + 4)],
    ['an unknown import', (elf: Buffer) => elf.write('x', elf.indexOf('qurt_hvx_lock'))],
  ])('would not load with %s', async (_, damage) => {
    const folder = copyOfPlugin();
    const elf = readFileSync(DSP_LIBRARY);
    damage(elf);
    writeFileSync(join(folder, LIBRARY_FILE), elf);
    await expect(new EmulatedBoard().backend('htp', { folders: [folder] }).open(SESSION)).rejects.toThrow('0x80000406');
  });

  test('builds to the same bytes in another folder, with a space in its name', async () => {
    const root = join(scratchFolder(), 'my projects');
    for (const name of ['common', 'htp'])
      cpSync(join(SOURCES, '..', name), join(root, 'plugins', name), { recursive: true });
    expect(await buildPlugins(join(root, 'plugins'), join(root, 'dist/plugins'))).toEqual(new Map());
    expect(readFileSync(join(root, 'dist/plugins', LIBRARY_FILE)).equals(readFileSync(DSP_LIBRARY))).toBe(true);
  });

  test.skipIf(!crossCompiler)('has a host side that compiles for arm64, and does not link against FastRPC', () => {
    const out = scratchFolder();
    mkdirSync(join(out, 'htp'));
    copyFileSync(DSP_LIBRARY, join(out, LIBRARY_FILE));
    execFileSync('make', ['-s', '-C', SOURCES, 'host', `OUT=${out}`, `CC=${crossCompiler}`]);
    expect(readelf('-h', join(out, 'hexling-htp'))).toContain('AArch64');
    expect(readelf('-d', join(out, 'hexling-htp'))).not.toContain('cdsprpc');
  });
});

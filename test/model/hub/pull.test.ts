import { readdirSync, readFileSync, truncateSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { describe, expect, it, vi } from 'vitest';
import { readCatalog } from '../../../agent/model/catalog.js';
import { openModel } from '../../../agent/model/model.js';
import { DEFAULT_MODEL, resolveModel, resolveSource } from '../../../agent/model/resolve.js';
import { checkpointFiles } from '../../support/checkpoints.js';
import { runCli, scratchFolder, startCli } from '../../support/cli.js';
import { startHub } from '../../support/mock-hub.js';

const named = (...paths: string[]) => Object.fromEntries(paths.map((path) => [path, Buffer.from(`GGUF ${path}`)]));
const SPLIT = ['Q8_0/m-Q8_0-00001-of-00002.gguf', 'Q8_0/m-Q8_0-00002-of-00002.gguf'];
const GGUFS = named(
  'mmproj-F16.gguf',
  'm-BF16.gguf',
  'm.q4_0.gguf',
  'm-Q4_0_4_4.gguf',
  'm-Q4_K_M.gguf',
  'm-UD-Q4_K_XL.gguf',
  ...SPLIT,
);

async function setUp(files: Record<string, Buffer>) {
  const hub = await startHub(files);
  const options = { folder: scratchFolder(), env: hub.env, patience: { attempts: 2, backoffMs: 1 } };
  return { hub, options, pull: (spec: string, more = {}) => resolveModel(spec, { ...options, ...more }) };
}

describe('a repository of GGUF files', () => {
  it.each([
    ['', ['m-Q4_K_M.gguf']],
    [':Q4_0', ['m.q4_0.gguf']],
    [':q4_k_m', ['m-Q4_K_M.gguf']],
    [':UD-Q4_K_XL', ['m-UD-Q4_K_XL.gguf']],
    [':m-BF16.gguf', ['m-BF16.gguf']],
    [':q8_0', SPLIT],
  ])('gives for "%s" %j, and then needs no network', async (quant, paths) => {
    const { hub, pull } = await setUp(GGUFS);
    hub.pageSize = 3;
    const path = await pull(`hf:o/r${quant}`);
    expect(readFileSync(path, 'utf8')).toBe(`GGUF ${paths[0]}`);
    expect(hub.downloads).toEqual(paths);
    hub.intercept = (response) => response.destroy();
    expect(await pull(`hf:o/r${quant}`)).toBe(path);
  });

  it.each([
    ['', ['Phi-3-mini-4k-instruct-q4.gguf', 'Phi-3-mini-4k-instruct-fp16.gguf']],
    ['', ['m-Imatrix-Q4_K_M.gguf', 'm-F16.gguf']],
    ['', ['model.gguf', 'imatrix_unsloth.gguf', 'm-BF16.imatrix.gguf']],
    ['', ['m-Q8_0.gguf', 'eagle3-m-Q4_0.gguf', 'dflash-m-Q4_0.gguf', 'dspark-m-Q4_0.gguf', 'm-DFlash-Q4_0.gguf']],
    ['', ['Eagle2-1B-Q4_0.gguf', 'Eagle2-1B-Q8_0.gguf']],
    [':Q4_K_M', ['m-Q4_K_M.gguf', 'm-UD-Q4_K_M.gguf', 'm-imatrix-Q4_K_M.gguf']],
    [':UD-Q4_K_M', ['m-UD-Q4_K_M.gguf', 'm-Q4_K_M.gguf']],
  ])('gives for "%s" the first of %j', async (quant, paths) => {
    const { pull } = await setUp(named(...paths));
    expect(basename(await pull(`hf:o/r${quant}`))).toBe(paths[0]);
  });

  it.each([
    [GGUFS, ':F16', /has no F16 model: it has Q8_0, BF16, Q4_0_4_4, Q4_K_M, Q4_K_XL, Q4_0;/],
    [named('m-Q2_K.gguf', 'm-Q6_K.gguf'), ':Q2_K', /Q2_K weights are not supported; choose Q6_K$/],
    [named(SPLIT[0]), '', /only 1 of the 2 files/],
    [named('a-Q4_0.gguf', 'b-Q4_0.gguf'), ':Q4_0', /several .* a-Q4_0.gguf, b-Q4_0.gguf/],
    [named('README.md', '../m-Q4_0.gguf'), '', /neither a GGUF model nor safetensors/],
  ])('says what there is on a miss (%#)', async (files, quant, message) => {
    await expect((await setUp(files)).pull(`hf:o/r${quant}`)).rejects.toThrow(message);
  });

  it('replaces a damaged part of the right size, also under a receipt that had no hashes', async () => {
    const { pull } = await setUp(GGUFS);
    const path = await pull('hf:o/r:q8_0');
    const [part, receipt] = [basename(SPLIT[1]), 'Q8_0.receipt.json'].map((name) => join(dirname(path), name));
    const good = readFileSync(part, 'utf8');
    const damage = () => writeFileSync(part, good.toLowerCase());
    damage();
    await pull('hf:o/r:q8_0');
    expect(readFileSync(part, 'utf8')).toBe(good);

    writeFileSync(receipt, readFileSync(receipt, 'utf8').replaceAll(/,"sha256":"\w+"/g, ''));
    await pull('hf:o/r:q8_0');
    damage();
    await expect(pull(path)).rejects.toThrow('was damaged');
    await pull('hf:o/r:q8_0');
    expect(readFileSync(part, 'utf8')).toBe(good);
  });

  it('replaces a truncated file, and a changed one on refresh', async () => {
    const { hub, pull } = await setUp(named('m.gguf'));
    truncateSync(await pull('hf:o/r'), 3);
    expect(readFileSync(await pull('hf:o/r'), 'utf8')).toBe('GGUF m.gguf');
    hub.files['m.gguf'] = Buffer.from('GGUF newer!');
    expect(readFileSync(await pull('hf:o/r', { refresh: true }), 'utf8')).toBe('GGUF newer!');
  });

  it('converts from its finest file', async () => {
    expect(basename((await resolveSource('hf:o/r', (await setUp(GGUFS)).options)).path)).toBe('m-BF16.gguf');
  });

  it.each(readCatalog().filter((entry) => entry.file))('finds the file of $name', async ({ name, file }) => {
    const { pull } = await setUp(named(file as string, 'mmproj-F16.gguf', 'x-Q5_1.gguf'));
    expect(basename(await pull(name.toUpperCase()))).toBe(file);
  });
});

describe('a repository of safetensors', () => {
  it('is converted from its shards alone, to further types with no network', async () => {
    const { hub, pull } = await setUp({
      ...checkpointFiles('qwen3', { shards: 2 }),
      ...named('consolidated.safetensors'),
    });
    expect((await openModel(await pull(DEFAULT_MODEL))).gguf.tensors.get('blk.0.ffn_up.weight')?.type).toBe('Q8_0');
    expect(hub.downloads).not.toContain('consolidated.safetensors');
    hub.intercept = (response) => response.destroy();
    expect((await openModel(await pull(`${DEFAULT_MODEL}:q5_1`))).gguf.tensors.get('blk.0.ffn_up.weight')?.type).toBe(
      'Q5_1',
    );
  });

  it('is refused before its weights are fetched', async () => {
    const { hub, pull } = await setUp(checkpointFiles('llama', { config: { model_type: 'gemma2' } }));
    await expect(pull('hf:o/r')).rejects.toThrow(/model type "gemma2"/);
    expect(hub.downloads).not.toContain('model.safetensors');
  });

  it('has its small files checked against their git ids', async () => {
    const { hub, pull } = await setUp(checkpointFiles('llama'));
    hub.faults = [(response) => response.end(Buffer.alloc(hub.files['config.json'].length, ' '))];
    await expect(pull('hf:o/r')).rejects.toThrow(/config.json does not match its git-blob hash/);
  });
});

it.each([
  [401, '', /does not exist, or is private or gated; check the name, or set HF_TOKEN/],
  [403, '', /accept its terms/],
  [404, '', /has no o\/r \(HTTP 404\)/],
  [200, '<html>Wi-Fi</html>', /a web page/],
  [200, '{"error": 1}', /did not answer with a list of files/],
])('explains HTTP %i %s', async (status, body, message) => {
  const { hub, pull } = await setUp({});
  hub.intercept = (response) => response.writeHead(status).end(body);
  await expect(pull('hf:o/r')).rejects.toThrow(message);
});

it.each([
  ['hf:o', /write hf:owner\/repo/],
  ['hf:../r', /write hf:owner\/repo/],
  ['owner/repo', /write hf:owner\/repo$/],
  ['https://huggingface.co/o/r/tree/main', /write hf:o\/r$/],
  ['https://huggingface.co/o/r/resolve/main/Q8_0/m-Q8_0.gguf?download=true', /write hf:o\/r:m-Q8_0.gguf$/],
  ['hf.co/o/r:UD-Q4_K_XL', /write hf:o\/r:UD-Q4_K_XL$/],
  ['models/missing.gguf', /give a file's path/],
  ['missing.gguf', /no model "missing.gguf".*smollm2-135m/],
  ['.', /is a folder/],
])('refuses %s without asking the hub', async (spec, message) => {
  const { hub, pull } = await setUp({});
  await expect(pull(spec)).rejects.toThrow(message);
  expect(hub.requests).toEqual([]);
});

it('as a command, resumes after SIGKILL, and two at once share one download', async () => {
  const { hub, options } = await setUp(checkpointFiles('llama'));
  const args = ['pull', 'hf:o/r', '--state-dir', options.folder];
  const env = { ...hub.env, HF_TOKEN: 'hf_secret' };
  hub.intercept = (response, request) =>
    request.url?.endsWith('.safetensors') === true && hub.cutAfter(100_000, true)(response, request);
  const killed = startCli(args, { env });
  await vi.waitFor(() => expect(killed.output.stderr).toMatch(/model.safetensors: 3\d%/), 60_000);
  killed.child.kill('SIGKILL');
  await killed.exited;
  hub.intercept = undefined;
  hub.requests.length = 0;

  const [first, second] = await Promise.all([runCli(args, { env }), runCli(args, { env })]);
  expect([first.status, second.status, second.stdout]).toEqual([0, 0, first.stdout]);
  expect(hub.downloads).toEqual(['model.safetensors']);
  expect(hub.requests.at(-1)?.headers).toMatchObject({
    range: expect.stringMatching(/^bytes=\d{5,6}-$/),
    authorization: 'Bearer hf_secret',
  });
  expect(first.stderr + second.stderr).not.toMatch(/\r|hf_secret/);
  expect(readdirSync(dirname(dirname(first.stdout.trim())))).toEqual(['r']);
});

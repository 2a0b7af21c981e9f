import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { reportBoard } from '../../agent/tools/doctor/board-report.js';
import { runCli, scratchFolder } from '../support/cli.js';
import { faultyPlugin } from '../support/faulty-plugin.js';
import { generateModel } from '../support/generated-model.js';

const model = () => generateModel({ family: 'llama', type: 'Q8_0', blocks: 2 });

async function report(options: object, name = 'faulty') {
  const saved: string[] = [];
  const backends = [name, 'absent'].map((name) => ({ name, available: name !== 'absent', reason: '', findings: [] }));
  const save = async (text: string) => void saved.push(text);
  await reportBoard({ backends, findings: [], thermal_zones: [] }, { modelPath: model, save, ...options });
  return { text: saved.at(-1), runs: saved.map((text) => JSON.parse(text).runs) };
}

test('compares a back end with the CPU and times it, and says beforehand which one is running', async () => {
  const { runs } = await report({ plugins: faultyPlugin() });
  expect(runs[0]).toEqual([{ backend: 'faulty', outcome: 'started', events: [] }]);
  const [run] = runs[1];
  expect(run).toMatchObject({ outcome: 'passed', bench: { placement: expect.stringContaining('faulty:') } });
  expect(run.kl_divergence).toBeLessThan(0.01);
  expect(run.bench.decode_tps).toBeGreaterThan(0);
});

test('does not pass a back end whose layers the CPU took over', async () => {
  const { runs } = await report({ plugins: faultyPlugin({ fault: 'crash', at: 6 }) });
  expect(runs[1]).toMatchObject([{ outcome: 'failed', reason: expect.stringContaining('faulty') }]);
  expect(runs[1][0].bench).toBeUndefined();
});

test("holds no address and no path to the owner's home", async () => {
  const problem = `no https://ann:secret@proxy.example/x, ${homedir()}/m.gguf or /home/ann/m.gguf`;
  const { text, runs } = await report({ modelPath: () => Promise.reject(new Error(problem)) }, 'cpu');
  expect(runs[1]).toMatchObject([{ outcome: 'failed', reason: 'no (an address) ~/m.gguf or ~/m.gguf' }]);
  expect(text).not.toMatch(/secret|\bann\b/);
});

test('is what `doctor --report` writes', async () => {
  const file = join(scratchFolder(), 'board.json');
  const args = ['doctor', '--backend', 'cpu', '--report', file, '--model'];
  const { status, stderr } = await runCli([...args, await model()], { env: { HEXLING_MQTT_PASSWORD: 'hunter2' } });
  expect(status, stderr).toBe(0);
  const text = readFileSync(file, 'utf8');
  expect(JSON.parse(text)).toMatchObject({
    format: 1,
    hardware: { arch: process.arch },
    runs: [{ outcome: 'passed' }],
  });
  expect(text).not.toContain('hunter2');
  expect((await runCli([...args, join(scratchFolder(), 'absent.gguf')])).status).toBe(1);
});

test('names no mirror from which the model could not be fetched', async () => {
  const mirror = createServer((_, response) => response.end('{}')).listen(0, '127.0.0.1');
  onTestFinished(() => void mirror.close());
  await once(mirror, 'listening');
  const [host, folder] = [`127.0.0.1:${mirror.address().port}`, scratchFolder()];
  const file = join(folder, 'board.json');
  const args = ['doctor', '--backend', 'cpu', '--report', file, '--model', 'hf:owner/repo', '--state-dir', folder];
  const { status, stderr } = await runCli(args, { env: { HF_ENDPOINT: `http://${host}` } });
  expect([status, stderr]).toEqual([1, expect.stringContaining(`${host} did not answer`)]);
  expect(readFileSync(file, 'utf8')).not.toContain(host);
});

import { copyFileSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { namesColour } from '../../agent/engine/probe.js';
import { download } from '../../agent/model/hub/download.js';
import { projectorPathOf } from '../../agent/model/vision/projector.js';
import { runTrial } from '../../agent/service/updates/trial.js';
import { useFleet } from '../support/agent.js';
import { runCli, runCliJson, scratchFolder } from '../support/cli.js';
import { testEngine } from '../support/engines.js';
import { MOSQUITTO } from '../support/mosquitto.js';
import { sendHalf, sendRange, sha256Of, updateScene, webServer } from '../support/updates.js';
import { visionModel } from '../support/vision-models.js';

const path = await visionModel('smolvlm');
const [model, projector] = [path, projectorPathOf(path)].map((each) => readFileSync(each));
const joined = Buffer.concat([model, projector]);

/** Rejects if the model in force takes no images. */
const look = (agent) => namesColour(agent.models.inForce[0].loaded.engine);

describe.skipIf(!MOSQUITTO)('a vision model', () => {
  const fleet = useFleet();

  it('is pushed with its projector as one model, which outlasts a restart and rolls back', async () => {
    const { start, operator, folder } = await updateScene(fleet);
    const first = await start();
    const push = (...flags) => runCliJson(['model', 'push', '--force', path, ...flags, ...operator]);
    expect((await push()).sha256).toBe(sha256Of(joined));
    expect(readdirSync(join(folder, 'models'))).toEqual([`${sha256Of(joined)}.gguf`]);
    await first.stop();
    const agent = await start();
    await look(agent);

    expect((await push('--no-mmproj')).sha256).toBe(sha256Of(model));
    await expect(look(agent)).rejects.toThrow('takes no images');
    expect((await runCliJson(['model', 'rollback', ...operator])).sha256).toBe(sha256Of(joined));
    await look(agent);
  });

  it('is downloaded from two addresses', async () => {
    const { start, operator } = await updateScene(fleet);
    const agent = await start();
    const { url } = await webServer((response, request) =>
      sendRange(request.url.startsWith('/mmproj-') ? projector : model, response, request),
    );
    expect((await runCli(['model', 'push', '--force', path, '--url', url, ...operator])).status).toBe(0);
    await look(agent);
  });

  it('is served with the projector that the configuration names, or for text alone', async () => {
    const { start } = await updateScene(fleet);
    const alone = join(scratchFolder(), 'alone.gguf');
    copyFileSync(path, alone);
    await look(await start({ model: alone, mmproj: projectorPathOf(path) }));
    await expect(look(await start({ device_id: 'd2', model: path, images: false }))).rejects.toThrow('text alone');
  });

  it("is not published with another model's projector, or a cut one", async () => {
    const { operator } = await updateScene(fleet);
    const other = projectorPathOf(await visionModel('qwen35'));
    const push = (...words) => runCli(['model', 'push', '--force', ...words, ...operator]);
    expect((await push(path, '--mmproj', other)).stderr).toContain('is not the projector of');
    const copy = join(scratchFolder(), 'copy.gguf');
    copyFileSync(path, copy);
    writeFileSync(projectorPathOf(copy), projector.subarray(0, -100));
    expect((await push(copy)).stderr).toMatch(/truncated.*--no-mmproj/);
  });
});

it("resumes a download within the projector, and keeps the model's bytes if the projector's server starts over", async () => {
  const head = await webServer(model);
  const tail = await webServer((response, _, count) =>
    count === 1 ? sendHalf(projector, response) : response.writeHead(200, { etag: '"2"' }).end(projector),
  );
  const file = { path: join(scratchFolder(), 'm.gguf'), size: joined.length, url: head.url };
  const onProgress = ({ done }) =>
    done === model.length + (projector.length >> 1) && tail.ranges.length === 1 && tail.cut();
  await download(
    {
      ...file,
      digest: { algorithm: 'sha256', hex: sha256Of(joined) },
      tail: { url: tail.url, size: projector.length },
    },
    { patience: { backoffMs: 1 }, onProgress },
  );
  expect(readFileSync(file.path).equals(joined)).toBe(true);
  expect([head.ranges, tail.ranges]).toEqual([[undefined], [undefined, `bytes=${projector.length >> 1}-`]]);
});

it('fails the trial if it names no colour here, and did for the operator', async () => {
  const engine = await testEngine(path);
  await runTrial(engine, 'chat', { names_colour: false }, {});
  await expect(runTrial(engine, 'chat', { names_colour: true }, {})).rejects.toThrow('does not name the colour');
});

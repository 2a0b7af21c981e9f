// Pictures on their way from a client to the engine, over MQTT and HTTP, on a generated model.
import { describe, expect, it } from 'vitest';
import { openEngine } from '../../../agent/engine/engine.js';
import { imagePart } from '../../../agent/operator/client/image-part.js';
import { testClient, useFleet } from '../../support/agent.js';
import { writeFiles } from '../../support/checkpoints.js';
import { runCli, runCliJson, scratchFolder } from '../../support/cli.js';
import { serveHttp } from '../../support/http.js';
import { MOSQUITTO } from '../../support/mosquitto.js';
import { waves } from '../../support/pictures.js';
import { visionModel } from '../../support/vision-models.js';

const GREEDY = { max_tokens: 6, temperature: 0 };
const question = (...content: object[]) => ({
  messages: [{ role: 'user', content: [...content, { type: 'text', text: 'What?' }] }],
  ...GREEDY,
});
const seeing = async () => ({
  openEngine,
  config: { model: await visionModel('smolvlm'), threads: 1, placement: 'cpu' },
});

describe.skipIf(!MOSQUITTO)('over MQTT', () => {
  const fleet = useFleet();

  it('answers as `generate` does, also for a picture that is too large for one packet', async () => {
    const { broker, root, start } = await fleet();
    const options = await seeing();
    await start(options);
    const large = waves(1000, 700);
    expect(large.length).toBeGreaterThan(500_000);
    const folder = writeFiles(scratchFolder(), {
      'a.png': large,
      'b.png': waves(64, 64),
      'empty.jpg': Buffer.alloc(0),
    });
    const flags = [
      '--image',
      'a.png',
      '--image',
      'b.png',
      '--detail',
      'high',
      '--max-tokens',
      '6',
      '--temperature',
      '0',
    ];
    const local = await runCliJson(
      ['generate', '--model', options.config.model, '--placement', 'cpu', '--prompt', 'What?', ...flags],
      { cwd: folder },
    );
    const remote = await runCliJson(['ask', '--broker', broker.url, '--topic-root', root, ...flags, 'What?'], {
      cwd: folder,
    });
    expect([remote.text, remote.usage.prompt_tokens]).toEqual([local.text, local.prompt_tokens.length]);
    // Four tiles and the overview, and one for the small picture.
    expect(local.prompt_tokens.filter((id) => id === 259)).toHaveLength(6 * 16);
    expect(remote.timings.image_ms).toBeGreaterThan(0);

    const client = await testClient({ broker: broker.url, topicRoot: root });
    await expect(client.ask(question(imagePart(large.subarray(0, 9000))))).rejects.toThrow('is cut short or damaged');
    const refused = await runCli(['ask', '--broker', broker.url, '--image', 'empty.jpg'], { cwd: folder });
    expect(refused.stderr).toContain('empty.jpg: the picture is empty');
  });
});

it("takes OpenAI's parts over HTTP, and never a URL that would have to be fetched", async () => {
  const options = await seeing();
  const { chat, openai } = await serveHttp(options);
  const part = imagePart(waves(200, 150));
  const { choices, usage } = await chat.create({ model: 'any', ...question(part) });
  const content = [
    { type: 'input_image', image_url: part.image_url.url, detail: 'auto' },
    { type: 'input_text', text: 'What?' },
  ];
  const response = await openai.responses.create({
    model: 'any',
    input: [{ role: 'user', content }],
    max_output_tokens: 6,
    temperature: 0,
  });
  expect([response.output_text, response.usage.input_tokens]).toEqual([
    choices[0].message.content,
    usage.prompt_tokens,
  ]);

  for (const [url, message] of [
    ['https://camera.invalid/frame.jpg', /image_url\.url must be .* no path or URL is fetched/],
    ['file:///frame.jpg', /no path or URL is fetched/],
    ['data:image/png;base64,', /the picture is empty/],
    ['data:image/gif;base64,R0lGODlh', /the picture is a GIF/],
  ] as const) {
    const refusal = chat.create({ model: 'any', ...question({ type: 'image_url', image_url: { url } }) });
    await expect(refusal).rejects.toMatchObject({ status: 400, message: expect.stringMatching(message) });
  }
  const odd = { ...part, image_url: { ...part.image_url, detail: 'medium' } };
  await expect(chat.create({ model: 'any', ...question(odd) })).rejects.toThrow(/image_url\.detail must be/);
});

it('counts a picture as media and not as text, and once however often it is shown', async () => {
  const picture = imagePart(waves(400, 300));
  const limit = Math.ceil(0.8 * picture.image_url.url.length);
  const { chat, engine } = await serveHttp({
    config: { prompts: { max_bytes: 20_000 }, http: { port: 0, max_media_bytes: limit } },
  });
  const small = imagePart(waves(20, 20));
  await chat.create({ model: 'any', ...question(small, picture, small) });
  expect(engine.requests[0].prompt.messages[0].parts.map((each) => each.detail ?? each)).toEqual([
    'low',
    'low',
    'low',
    'What?',
  ]);
  await expect(chat.create({ model: 'any', ...question(picture, imagePart(waves(130, 130))) })).rejects.toMatchObject({
    status: 413,
  });
});

// Checks a camera's frame, and prints JSON that is sure to fit a schema. The broker is HEXLING_BROKER, or the local one.
//
//     npx hexling serve --model smolvlm-256m &
//     ffmpeg -f v4l2 -i /dev/video0 -frames:v 1 frame.jpg
//     node examples/check-frame.mjs frame.jpg
import { readFile } from 'node:fs/promises';
import { HexlingClient, imagePart } from 'hexling';

const schema = {
  type: 'object',
  properties: {
    object: { type: 'string', maxLength: 40 },
    colour: { enum: ['red', 'green', 'blue', 'yellow', 'black', 'white', 'other'] },
  },
  required: ['object', 'colour'],
  additionalProperties: false,
};

const [file] = process.argv.slice(2);
if (!file) throw new Error('usage: node check-frame.mjs PICTURE');
const frame = imagePart(await readFile(file));
const client = await HexlingClient.connect({ broker: process.env.HEXLING_BROKER });
try {
  const { text } = await client.ask({
    // The picture comes first, so that another question about it reuses the work.
    messages: [
      { role: 'user', content: [frame, { type: 'text', text: 'Name the main object and its colour, in JSON.' }] },
    ],
    response_format: { type: 'json_schema', json_schema: { schema } },
    temperature: 0,
    enable_thinking: false,
  });
  console.log(JSON.stringify(JSON.parse(text)));
} finally {
  await client.close();
}

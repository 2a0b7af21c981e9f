// Turns a spoken command into JSON that a program can act on, in one message. The broker is HEXLING_BROKER, or the local one.
//
//     npx hexling serve --model qwen3-0.6b --model whisper-base &
//     arecord -d 4 -f S16_LE -r 16000 command.wav
//     node examples/voice-command.mjs command.wav
import { readFile } from 'node:fs/promises';
import { HexlingClient } from 'hexling';

const schema = {
  type: 'object',
  properties: { action: { enum: ['open', 'close', 'none'] }, valve: { enum: ['first', 'second', 'third', 'none'] } },
  required: ['action', 'valve'],
  additionalProperties: false,
};

const [file] = process.argv.slice(2);
if (!file) throw new Error('usage: node voice-command.mjs RECORDING');
const data = await readFile(file, 'base64');
const client = await HexlingClient.connect({ broker: process.env.HEXLING_BROKER });
try {
  const { transcripts, text } = await client.ask({
    messages: [
      { role: 'system', content: 'Say in JSON which valve the user names, and whether to open or close it.' },
      { role: 'user', content: [{ type: 'input_audio', input_audio: { data, language: 'en' } }] },
    ],
    response_format: { type: 'json_schema', json_schema: { schema } },
    temperature: 0,
    enable_thinking: false,
  });
  console.log(JSON.stringify({ heard: transcripts[0], ...JSON.parse(text) }));
} finally {
  await client.close();
}

// Answers a question from the .txt and .md files under a folder. The broker is HEXLING_BROKER, or the local one.
//
//     npx hexling serve --model qwen3-0.6b --model all-minilm-l6-v2 &
//     node examples/ask-folder.mjs docs "How large may a prompt be?"
import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { HexlingClient } from 'hexling';

// With at most a token for each character, a passage fits a model of 512.
const PASSAGE = /\S(?:.{0,499}(?=\s|$)|.{0,499})/gsu;
const TEXTS_PER_REQUEST = 256;
const PASSAGES_SHOWN = 3;

async function passagesUnder(folder) {
  const passages = [];
  for (const name of (await readdir(folder, { recursive: true })).sort()) {
    if (!/\.(txt|md)$/i.test(name)) continue;
    const paragraphs = (await readFile(join(folder, name), 'utf8')).split(/\n\s*\n/);
    for (const text of paragraphs.flatMap((paragraph) => paragraph.match(PASSAGE) ?? [])) passages.push({ name, text });
  }
  if (passages.length === 0) throw new Error(`${folder} has no text in .txt or .md files`);
  return passages;
}

const dot = (a, b) => a.reduce((sum, value, at) => sum + value * b[at], 0);
const cosine = (a, b) => dot(a, b) / Math.sqrt(dot(a, a) * dot(b, b));

async function nearest(client, question, passages) {
  // Vectors of different models cannot be compared, so the device that embeds the question does the rest too.
  const { embeddings, device } = await client.embed(question);
  const scored = [];
  for (let start = 0; start < passages.length; start += TEXTS_PER_REQUEST) {
    const batch = passages.slice(start, start + TEXTS_PER_REQUEST);
    const done = await client.embed(
      batch.map(({ text }) => text),
      { device },
    );
    scored.push(...batch.map((passage, at) => ({ ...passage, score: cosine(embeddings[0], done.embeddings[at]) })));
  }
  return scored.sort((a, b) => b.score - a.score).slice(0, PASSAGES_SHOWN);
}

const [folder, question] = process.argv.slice(2);
if (!question) throw new Error('usage: node ask-folder.mjs FOLDER QUESTION');
const passages = await passagesUnder(folder);
const client = await HexlingClient.connect({ broker: process.env.HEXLING_BROKER });
try {
  const found = await nearest(client, question, passages);
  const context = found.map(({ text }) => text).join('\n\n');
  const prompt = `${context}\n\nAnswer from the text above alone: ${question}`;
  const answer = client.stream({ prompt, temperature: 0, max_tokens: 200, enable_thinking: false });
  for await (const text of answer) process.stdout.write(text);
  console.log(`\n\nFrom: ${found.map(({ name, score }) => `${name} (${score.toFixed(2)})`).join(', ')}`);
} finally {
  await client.close();
}

// What both sides embed: passages of 150 words in one request, and queries of 10 words in a request each.
import { readFileSync } from 'node:fs';

const prose = readFileSync(new URL('../../fixtures/prose.txt', import.meta.url), 'utf8').split(/\s+/);
const textsOf = (count, words) =>
  Array.from({ length: count }, (_, index) => {
    const start = (index * 37) % (prose.length - words);
    return prose.slice(start, start + words).join(' ');
  });

/** Warms `embed` up, and gives the function that times it. */
export async function timeTexts(embed) {
  async function rate(requests) {
    const start = performance.now();
    for (const texts of requests) await embed(texts);
    return (1000 * requests.flat().length) / (performance.now() - start);
  }
  const [vector] = await embed(textsOf(1, 150));
  await embed(textsOf(1, 10));
  return async ({ passages = 0, queries = 0 }) => ({
    passages_per_second: await rate(passages > 0 ? [textsOf(passages, 150)] : []),
    queries_per_second: await rate(textsOf(queries, 10).map((text) => [text])),
    vector: Array.from(vector),
  });
}

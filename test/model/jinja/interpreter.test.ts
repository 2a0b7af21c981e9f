import { readFileSync } from 'node:fs';
import { expect, it } from 'vitest';
import { importValue, JsonText } from '../../../agent/model/jinja/import.js';
import { renderTemplate } from '../../../agent/model/jinja/interpreter.js';
import { parseTemplate } from '../../../agent/model/jinja/syntax.js';
import { MARKS, unmarked } from '../../../agent/model/jinja/text.js';

const snippets = JSON.parse(readFileSync(new URL('oracle/expected/snippets.json', import.meta.url), 'utf8'));

function render(source: string, json: string | null, rewrite?) {
  try {
    return renderTemplate(
      parseTemplate(source, rewrite),
      json === null ? [] : [['x', importValue(new JsonText(json))]],
    );
  } catch {
    return null;
  }
}

it.each(snippets)('renders $source as Jinja2 does, or fails with it', ({ source, renders }) => {
  expect(renders.map(([json]) => [json, render(source, json)])).toEqual(renders);
});

it.each([
  ["{% set tag = '<t>' %}{{ tag in x }} {{ x.split(tag) }} {{ x.endswith(tag) }}", "True ['a', 'b', ''] True"],
  ["{% set tag = '<t>' %}{{ x[1:4] == tag }} {{ tag | length }} {{ {tag: 1}[x[1:4]] }}", 'True 3 1'],
  ["{{ x.replace('<t>', '') }} {{ ('<t>' + x).split('<t>') | join('.') }}", 'ab .a.b.'],
])('does not let marks change what %s finds', (source, expected) => {
  expect(render(source, '"a<t>b<t>"', (text) => text.replaceAll('<t>', `${MARKS[0]}<t>`))).toBe(expected);
});

it('keeps marks through JSON and repr', () => {
  const source = "{{ ['<t>'] }} {{ '<t>' | tojson }} {{ '<t>' | tojson(ensure_ascii=true) }}";
  const rendered = render(source, null, (text) => text.replaceAll('<t>', `${MARKS[0]}<t>`));
  expect([unmarked(rendered), rendered.split(MARKS[0]).length]).toEqual([`['<t>'] "<t>" "<t>"`, 4]);
});

it('reads a string of megabytes, with a lone surrogate as U+FFFD', () => {
  const long = '\\n'.repeat(1e6);
  expect(importValue(new JsonText(`["\\udbfe", "${long}"]`))).toEqual(['\ufffd', '\n'.repeat(1e6)]);
});

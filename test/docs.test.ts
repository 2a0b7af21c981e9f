import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import Slugger from 'github-slugger';
import { marked, type Token } from 'marked';
import { describe, expect, it } from 'vitest';
import { packagePath } from '../agent/util/package-path.js';
import { keyTable } from '../scripts/reference/key-table.js';
import { generatedPages } from '../scripts/reference/pages.js';

const read = (path: string) => readFileSync(packagePath(path), 'utf8');
const filesIn = (folder: string, pattern: RegExp) =>
  readdirSync(packagePath(folder), { recursive: true, encoding: 'utf8' })
    .filter((path) => pattern.test(path))
    .map((path) => join(folder, path));
const pages = ['README.md', 'CHANGELOG.md', ...filesIn('docs', /\.md$/)];

function tokensOf(markdown: string) {
  const tokens: Token[] = [];
  marked.walkTokens(marked.lexer(markdown), (token) => void tokens.push(token));
  return tokens;
}

const anchors = new Map<string, string[]>();
function anchorsOf(page: string) {
  if (!anchors.has(page)) {
    const slugger = new Slugger();
    const headings = tokensOf(read(page)).flatMap((token) => (token.type === 'heading' ? token.text : []));
    anchors.set(
      page,
      headings.map((text) => slugger.slug(text)),
    );
  }
  return anchors.get(page) as string[];
}

/** Those within the project, each as a path from its root and an anchor. */
function linksOf(page: string, markdown = read(page)) {
  return tokensOf(markdown)
    .flatMap((token) => (token.type === 'link' || token.type === 'image' ? (token.href as string) : []))
    .filter((href) => !URL.canParse(href))
    .map((href) => href.split('#'))
    .map(([path, anchor]) => ({ path: path ? join(dirname(page), path) : page, anchor }));
}

const isBroken = ({ path, anchor }: { path: string; anchor?: string }) =>
  !existsSync(packagePath(path)) || (anchor !== undefined && !anchorsOf(path).includes(anchor));

describe('links', () => {
  it.each(pages)('those of %s lead to a file and a heading', (page) => {
    expect(linksOf(page).filter(isBroken)).toEqual([]);
  });

  it('a missing file or heading is noticed, in a table too', () => {
    const markdown = '[a](none.md) [b](mqtt.md#topics) `[c](code.md)`\n\n| x |\n| - |\n| [d](mqtt.md#none) |';
    expect(linksOf('docs/any.md', markdown).filter(isBroken)).toEqual([
      { path: 'docs/none.md' },
      { path: 'docs/mqtt.md', anchor: 'none' },
    ]);
  });

  it('every page can be reached from the README', () => {
    const reached = new Set(['README.md']);
    for (const page of reached) for (const { path } of linksOf(page)) if (pages.includes(path)) reached.add(path);
    expect(pages.filter((page) => !reached.has(page))).toEqual([]);
  });

  it('the pages that messages and comments name exist', () => {
    const sources = ['agent', 'plugins', 'scripts', 'systemd'].flatMap((folder) =>
      filesIn(folder, /\.(ts|[ch]|service|yaml)$/),
    );
    const named = sources.flatMap((source) =>
      [...read(source).matchAll(/\b(docs\/[\w/-]+\.md)(?:#([\w-]+))?/g)].map(([, path, anchor]) => ({
        source,
        path,
        anchor,
      })),
    );
    expect(named.length).toBeGreaterThan(10);
    expect(named.filter(isBroken)).toEqual([]);
  });
});

it("the README's figures are those of the sections that they link to", () => {
  const rows =
    read('README.md')
      .split('## Speed')[1]
      .split('\n## ')[0]
      .match(/^\| \[.*/gm) ?? [];
  expect(rows).not.toEqual([]);
  for (const row of rows) {
    const [{ path, anchor }] = linksOf('README.md', row);
    const section = read(path).split(/^#+ /m)[anchorsOf(path).indexOf(anchor as string) + 1];
    for (const figure of row.match(/(?<=\| )[\d.,]+(?= \|)/g) ?? ['a figure'])
      expect(section).toContain(`| ${figure} `);
  }
});

describe('generated tables', () => {
  it('are current; if not, run `npm run schemas`', async () => {
    const generated = await generatedPages();
    expect(Object.keys(generated)).toContain('docs/commands.md');
    for (const [path, text] of Object.entries(generated)) expect(read(path), path).toBe(text);
  });

  const schema = {
    type: 'object',
    properties: {
      mode: { enum: ['a', 'b'], default: 'a' },
      link: { type: 'object', properties: { port: { type: 'integer', minimum: 0, maximum: 65_535 } } },
    },
  } as const;

  it('take values and defaults from the schema', () => {
    expect(keyTable(schema, { 'link.port': 'Where | how', mode: 'Which' }).split('\n').slice(2)).toEqual([
      '| `link.port` | 0 to 65,535 | Where \\| how |',
      '| `mode` | `a` or `b`; default `a` | Which |',
    ]);
  });

  it('refuse a key without a meaning, and a meaning without a key', () => {
    expect(() => keyTable(schema, { mode: 'Which', gone: 'Old' })).toThrow(
      /add a meaning for "link.port"; remove "gone"/,
    );
  });
});

import { mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { rename } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { Journal } from '../../agent/store/journal.js';
import { scratchFolder } from '../support/cli.js';

// Root, as whom CI runs, may rename any file.
vi.mock('node:fs/promises', async (original) => {
  const actual = await original<typeof import('node:fs/promises')>();
  return { ...actual, rename: vi.fn(actual.rename) };
});

const newPath = () => join(scratchFolder(), 'journal.jsonl');

async function open(path: string, limits = {}) {
  const journal = await Journal.open<string, string>(path, { entries: 100, bytes: 1e6, ...limits });
  onTestFinished(() => journal.close());
  return journal;
}

async function complete(journal: Journal<string, string>, id: string, result = 'answer') {
  await journal.accept(id, 'question');
  await journal.finish(id, result);
  await journal.markDelivered(id);
}

describe('the journal', () => {
  it('holds each step as soon as the step resolves', async () => {
    const path = newPath();
    const journal = await open(path);
    const stored = async () => (await open(path)).entries();
    await journal.accept('a', 'question');
    expect(await stored()).toEqual([{ id: 'a', request: 'question', attempts: 1 }]);
    await journal.countAttempt('a');
    await journal.finish('a', 'answer');
    expect(await stored()).toEqual([{ id: 'a', request: null, result: 'answer', attempts: 2 }]);
    expect(statSync(path).mode & 0o077).toBe(0);
  });

  it('forgets no other answer for one that is larger than its limit', async () => {
    const path = newPath();
    const journal = await open(path, { bytes: 200_000 });
    await complete(journal, 'small');
    await journal.accept('vectors', 'question');
    await journal.finish('vectors', 'x'.repeat(300_000));
    await expect(journal.accept('next', 'question')).rejects.toMatchObject({ code: 'queue_full' });
    expect((await open(path, { bytes: 200_000 })).entries().map(({ id }) => id)).toEqual(['small', 'vectors']);
    await journal.markDelivered('vectors');
    await complete(journal, 'next');
    expect(journal.entries().map(({ id }) => id)).toEqual(['small', 'next']);
  });

  it('passes over a last write that was torn at any byte, and can be written to afterwards', async () => {
    const path = newPath();
    const journal = await open(path);
    await journal.accept('a', 'first');
    const safe = readFileSync(path);
    await journal.accept('b', 'é');
    const last = readFileSync(path).subarray(safe.length, -1);
    for (let length = 0; length < last.length; length++) {
      writeFileSync(path, Buffer.concat([safe, last.subarray(0, length), Buffer.alloc(length % 2)]));
      const torn = await open(path);
      await torn.accept('c', 'third');
      const reopened = await open(path);
      expect(reopened.entries().map(({ request }) => request)).toEqual(['first', 'third']);
      expect([torn.loss, reopened.loss]).toEqual([undefined, undefined]);
    }
  });

  it.each([
    ['a flipped bit', (bytes, at) => bytes.fill(bytes[at] ^ (1 << (at % 7)), at, at + 1)],
    ['a cut', (bytes, at) => bytes.subarray(0, at)],
    ['zeros', (bytes, at) => bytes.fill(0, at)],
  ])('announces %s at any byte, keeps a copy, and takes no altered record', async (_, spoil) => {
    const source = newPath();
    const journal = await open(source);
    for (const id of 'ab') await journal.accept(id, `ask ${id}`);
    const whole = readFileSync(source);
    const endOfA = whole.indexOf('\n', whole.indexOf('ask a'));
    // The last byte is a line break, whose loss loses nothing.
    for (let at = 0; at < whole.length - 1; at++) {
      const path = newPath();
      const spoiled = spoil(Buffer.from(whole), at);
      writeFileSync(path, spoiled);
      const damaged = await open(path);
      expect(readFileSync(/kept as (.*)\.$/.exec(damaged.loss)[1]), `byte ${at}`).toEqual(spoiled);
      for (const entry of damaged.entries()) expect(entry).toEqual(journal.get(entry.id));
      if (at > endOfA) expect(damaged.get('a')).toBeDefined();
      const reopened = await open(path);
      expect([reopened.loss, reopened.entries()]).toEqual([undefined, damaged.entries()]);
    }
  });

  it('announces zeros that cover just one whole record', async () => {
    const path = newPath();
    const journal = await open(path);
    for (const id of 'abc') await journal.accept(id, `ask ${id}`);
    const lines = readFileSync(path, 'utf8').split(/(?<=\n)/);
    writeFileSync(path, lines.with(2, '\0'.repeat(lines[2].length)).join(''));
    const damaged = await open(path);
    expect([damaged.loss, damaged.entries().map(({ id }) => id)]).toEqual([
      expect.stringMatching(/missing/),
      ['a', 'c'],
    ]);
  });

  it('still has what is intact after a restart, if the disk had no room to mend the file', async () => {
    const path = newPath();
    const journal = await open(path);
    for (const id of 'ab') await journal.accept(id, `ask ${id}`);
    writeFileSync(path, readFileSync(path, 'utf8').replace('ask a', 'ask x'));
    vi.mocked(rename).mockRejectedValueOnce(new Error('no space'));
    await open(path);
    expect((await open(path)).entries()).toEqual([journal.get('b')]);
  });

  it('appends when there is no room for a rewrite', async () => {
    const path = newPath();
    const journal = await open(path, { entries: 1 });
    await complete(journal, 'a', 'x'.repeat(300_000));
    vi.mocked(rename).mockRejectedValueOnce(new Error('no space'));
    await journal.accept('b', 'question');
    expect(statSync(path).size).toBeGreaterThan(300_000);
    expect((await open(path)).get('b').request).toBe('question');
  });

  it('stays within its limits, keeps what is unfinished, and is seldom rewritten', async () => {
    const path = newPath();
    const journal = await open(path, { bytes: 100_000 });
    await journal.accept('waiting', 'question');
    let [size, largest, rewrites] = [0, 0, 0];
    for (let index = 0; index < 200; index++) {
      await complete(journal, `r${index}`, 'x'.repeat(10_000));
      if (statSync(path).size < size) rewrites++;
      size = statSync(path).size;
      largest = Math.max(largest, size);
    }
    expect(largest).toBeLessThan(480_000);
    expect(rewrites).toBeLessThanOrEqual(6);
    const ids = (await open(path, { bytes: 100_000 })).entries().map(({ id }) => id);
    expect(ids).toEqual(['waiting', ...Array.from({ length: 9 }, (_, index) => `r${191 + index}`)]);
  });

  it('refuses a request rather than forget an undelivered result', async () => {
    const journal = await open(newPath(), { entries: 1 });
    await journal.accept('a', 'question');
    await journal.finish('a', 'answer');
    await expect(journal.accept('b', 'question')).rejects.toMatchObject({ code: 'queue_full' });
    await journal.markDelivered('a');
    await journal.accept('b', 'question');
    expect(journal.entries().map(({ id }) => id)).toEqual(['b']);
  });

  it('takes an id anew after it has made way, even if the limits have grown since', async () => {
    const path = newPath();
    const journal = await open(path, { entries: 1 });
    await complete(journal, 'a');
    await complete(journal, 'b');
    await journal.accept('a', 'again');
    expect((await open(path)).get('a')).toEqual({ id: 'a', request: 'again', attempts: 1 });
  });

  it('does not have a request that it could not write, and works again when the disk does', async () => {
    const path = newPath();
    const journal = await open(path);
    mkdirSync(path);
    await expect(journal.accept('a', 'question')).rejects.toMatchObject({ code: 'io_failed' });
    rmSync(path, { recursive: true });
    await journal.accept('b', 'question');
    expect((await open(path)).entries().map(({ id }) => id)).toEqual(['b']);
  });

  it('sets a file of another format aside whole, each time under a new name', async () => {
    const path = newPath();
    const texts = ['{"format":3}\n{"id":"a","request":"question"}', '{"format":4}'];
    for (const text of texts) {
      writeFileSync(path, text);
      const journal = await open(path);
      expect(journal.entries()).toEqual([]);
      await journal.accept('b', 'question');
      const [, aside] = /has format \d, and this version reads 1 and 2.* kept as (.*)\.$/.exec(journal.loss);
      expect(readFileSync(aside, 'utf8')).toBe(text);
    }
    expect(readdirSync(dirname(path))).toHaveLength(3);
    const reopened = await open(path);
    expect([reopened.loss, reopened.get('b').request]).toEqual([undefined, 'question']);
  });

  it('writes nothing over a file that it could not set aside', async () => {
    const path = newPath();
    writeFileSync(path, '{"format":3}');
    vi.mocked(rename).mockRejectedValueOnce(new Error('busy')).mockRejectedValueOnce(new Error('busy'));
    const journal = await open(path);
    expect(journal.loss).toContain('refused until it can be set aside (busy)');
    await expect(journal.accept('a', 'question')).rejects.toMatchObject({ code: 'io_failed' });
    await journal.accept('a', 'question');
    const aside = readdirSync(dirname(path)).find((name) => name.includes('unreadable'));
    expect(readFileSync(join(dirname(path), aside), 'utf8')).toBe('{"format":3}');
  });
});

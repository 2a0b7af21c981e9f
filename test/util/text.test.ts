import fc from 'fast-check';
import { expect, it } from 'vitest';
import { decodeText } from '../../agent/util/text.js';

const marked = (text: string) => Buffer.from(`\ufeff${text}`, 'utf16le');

it('reads the same text from UTF-8 and from UTF-16 of either order, without the mark', () => {
  const texts = fc.string({ unit: 'grapheme' }).filter((text) => !text.includes('\0'));
  const property = fc.property(texts, (text) => {
    for (const bytes of [Buffer.from(text), Buffer.from(`\ufeff${text}`), marked(text), marked(text).swap16()]) {
      expect(decodeText(bytes, 'It')).toBe(text);
    }
  });
  fc.assert(property, { seed: 1 });
});

it.each([
  ['Latin-1', Buffer.from('café au lait', 'latin1'), 'is not UTF-8'],
  ['UTF-8 that is cut short', Buffer.from('é').subarray(0, 1), 'is not UTF-8'],
  ['UTF-16 that is cut short', marked('tea').subarray(0, -1), 'is not UTF-16LE'],
  ['half a surrogate pair', marked('\ud83d.').swap16(), 'is not UTF-16BE'],
  ['UTF-16 with no mark', Buffer.from('tea', 'utf16le'), 'holds NUL'],
  ['UTF-32', Buffer.from([0xff, 0xfe, 0, 0, 0x74, 0, 0, 0]), 'holds NUL'],
])('refuses %s by name', (_, bytes, fault) => {
  expect(() => decodeText(bytes, 'menu.txt')).toThrow(`menu.txt ${fault}`);
});

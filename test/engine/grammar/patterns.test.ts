import { expect, it } from 'vitest';
import { compile } from '../../support/grammars.js';

it.each([
  [String.raw`^\p{L}+\-\d$`, 'Küche-1', 'p{L}-1'],
  [String.raw`^[\p{Lu}\_\ \']+$`, "É_ '", 'p'],
  [String.raw`^\#😀$`, '#😀', '#'],
  [String.raw`^[a\-z]\\-$`, '-\\-', 'b\\-'],
  [String.raw`^[\w-.]+\:$`, 'a-.:', 'a'],
])('reads the needless escapes in %s as Python and Rust do', (pattern, valid, invalid) => {
  const { matches, passes } = compile({ type: 'string', pattern });
  const verdicts = [valid, invalid]
    .map((text) => JSON.stringify(text))
    .flatMap((json) => [matches(json), passes(json)]);
  expect(verdicts).toEqual([true, true, false, false]);
});

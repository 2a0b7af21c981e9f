import fc from 'fast-check';
import { expect, it } from 'vitest';
import { truncate } from '../../../agent/engine/chat/truncation.js';

const say = (role: string, content: string) => ({ role, content });
const exchange = (name: string, ...between: object[]) => [
  { ...say('assistant', `call${name}`), toolCalls: [{ id: name, name: 'f', arguments: '{}' }] },
  ...between,
  { ...say('tool', `result${name}`), toolCallId: name },
];
const keptOf = (messages, most: number) =>
  truncate(messages, most, (kept) => kept.length)
    .map(({ content }) => content)
    .join(' ');

const CHAT = [
  say('system', 'S1'),
  say('assistant', 'hello'),
  say('user', 'q1'),
  ...exchange('1', say('user', 'aside')),
  say('assistant', 'a1'),
  say('system', 'S2'),
  say('user', 'q2'),
  ...exchange('2'),
  ...exchange('3'),
];

it.each([
  [13, 'S1 hello q1 call1 aside result1 a1 S2 q2 call2 result2 call3 result3'],
  [12, 'S1 q1 call1 aside result1 a1 S2 q2 call2 result2 call3 result3'],
  [11, 'S1 S2 q2 call2 result2 call3 result3'],
  [6, 'S1 S2 q2 call3 result3'],
  [1, 'S1 S2 q2 call3 result3'],
])('with room for %i messages, keeps %s', (most, expected) => {
  expect(keptOf(CHAT, most)).toBe(expected);
});

it('keeps the most turns that fit, whatever they cost', () => {
  const turns = fc.array(fc.tuple(fc.nat(400), fc.nat(300)), { minLength: 1, maxLength: 80 });
  const property = fc.property(turns, fc.nat(3000), fc.nat(1000), (sizes, budget, overhead) => {
    const messages = sizes.flatMap(([length, cost]) => [
      { ...say('user', 'x'.repeat(length)), cost },
      { ...say('assistant', ''), cost: 1 },
    ]);
    const count = (kept) => kept.reduce((sum, { cost }) => sum + cost, overhead);
    const cut = messages.findIndex((_, at) => at % 2 === 0 && count(messages.slice(at)) <= budget);
    expect(truncate(messages, budget, count)).toEqual(messages.slice(cut < 0 ? -2 : cut));
  });
  fc.assert(property, { seed: 1 });
});

it('renders no more of 20,000 turns than of 200', () => {
  const work = (turns: number) => {
    let rendered = 0;
    const messages = Array.from({ length: 2 * turns + 1 }, (_, at) =>
      say(at % 2 ? 'assistant' : 'user', 'word '.repeat(10)),
    );
    const kept = truncate(messages, 2000, ({ length }) => {
      rendered += length;
      return 20 * length;
    });
    expect(kept).toHaveLength(99);
    return rendered;
  };
  expect(work(20_000)).toBe(work(200));
  expect(work(200)).toBeLessThan(500);
});

import { readFileSync } from 'node:fs';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { ggufValue } from '../../../agent/model/gguf/metadata.js';
import { mergePieces } from '../../../agent/model/tokenizer/merge.js';
import { splitRule, splitWords } from '../../../agent/model/tokenizer/split-rules.js';
import { loadTokenizer } from '../../../agent/model/tokenizer/tokenizer.js';
import { awkwardText } from '../../support/awkward-text.js';
import { publicData } from '../../support/requirements.js';
import {
  metadataWith,
  oracleFor,
  packagedMetadata,
  publicMetadata,
  smallMetadata,
} from '../../support/vocabularies.js';

const metadata = {
  qwen2: packagedMetadata('qwen2'),
  'llama-bpe': packagedMetadata('llama-bpe'),
  'gpt-2': await publicMetadata('gpt-2'),
  'llama-spm': await publicMetadata('llama-spm'),
  'phi-3': await publicMetadata('phi-3'),
};

for (const [name, values] of Object.entries(metadata)) {
  describe.skipIf(!values)(`the ${name} vocabulary`, () => {
    const tokenizer = values && loadTokenizer(values);
    const normalized = (text: string) => (name === 'qwen2' ? text.normalize('NFC') : text);
    const inputs = publicData(`vocab/ggml-vocab-${name}.gguf.inp`);

    it.skipIf(!inputs)("passes llama.cpp's vectors", () => {
      const cases = readFileSync(inputs, 'utf8').split('\n__ggml_vocab_test__\n').slice(0, -1);
      const expected = readFileSync(inputs.replace(/inp$/, 'out'), 'utf8').split('\n').slice(0, -1);
      expect(cases).toHaveLength(46);
      expect(cases.map((text) => tokenizer.encode(text).join(' '))).toEqual(expected.map((line) => line.trim()));
    });

    it('gives back any text', () => {
      const text = fc.oneof(awkwardText, fc.string({ unit: 'binary' }), fc.constant('\ufeffa\u0085 \ufeff'));
      fc.assert(
        fc.property(text, (each) => tokenizer.decode(tokenizer.encode(each)) === normalized(each)),
        { seed: 1, numRuns: 300 },
      );
    });

    it('reads every control token as text', () => {
      const { ids } = tokenizer.special.control;
      const text = [...ids.keys()].join('');
      const encoded = tokenizer.encode(text);
      expect(encoded.filter((id) => [...ids.values()].includes(id))).toEqual([]);
      expect(tokenizer.decode(encoded)).toBe(text);
    });

    it.each(['a', ' ', '\n ', '1', '好', '!'])('takes a 64 KB run of %j', (unit) => {
      const text = `${unit.repeat(65536 / Buffer.byteLength(unit))}x`;
      expect(tokenizer.decode(tokenizer.encode(text)) === text).toBe(true);
    });
  });
}

it.each(['qwen2', 'llama-bpe'] as const)('%s agrees with @huggingface/tokenizers', (name) => {
  const tokenizer = loadTokenizer(metadata[name]);
  const oracle = oracleFor(name);
  fc.assert(
    fc.property(awkwardText, (text) => void expect(tokenizer.encode(text)).toEqual(oracle(text))),
    { seed: 2, numRuns: 500 },
  );
});

it('gives Qwen the same tokens for composed and decomposed text', () => {
  const tokenizer = loadTokenizer(metadata.qwen2);
  const text = 'Tiếng Việt, 한국어, Größe, ダウンロード';
  expect(tokenizer.encode(text.normalize('NFD'))).toEqual(oracleFor('qwen2')(text));
});

it.each([
  ['qwen2', 'tokenizer.ggml.normalizer.nfc', false],
  ['llama-bpe', 'tokenizer.ggml.normalizer.nfc', true],
  ['llama-bpe', 'tokenizer.hexling.nfc', true],
] as const)("lets a %s file's %s be %s", (name, key, value) => {
  const tokenizer = loadTokenizer(metadataWith({}, [...metadata[name], [key, ggufValue.bool(value)]]));
  expect(tokenizer.decode(tokenizer.encode('e\u0301'))).toBe(value ? '\u00e9' : 'e\u0301');
});

it("takes Gemma's markers as control tokens however the file types them, and `</s>` as text", () => {
  const markers = [
    '<start_of_turn>',
    '<|turn>',
    '<|tool_call>',
    '<|"|>',
    '<end_of_turn>',
    '<turn|>',
    '<|tool_response>',
    '<eos>',
  ];
  const base = smallMetadata([...markers, '▁▁', 'a']);
  const types = Array.from(base.numbers('tokenizer.ggml.token_type')).fill(4, 2, 3).fill(4, 8, 12);
  const values = { token_type: ggufValue.array('i32', types), eos_token_id: ggufValue.u32(10) };
  const tokenizer = loadTokenizer(
    metadataWith(values, [...base, ['general.architecture', ggufValue.string('gemma3')]]),
  );
  expect([...tokenizer.special.control.ids.keys()].slice(2)).toEqual(markers);
  expect([...tokenizer.special.endOfTurn].map((id) => tokenizer.spellingOf(id)).sort()).toEqual(
    markers.slice(4).sort(),
  );
  expect(tokenizer.encode('a  a</s>')).toEqual([12, 11, 12, 2]);
  expect(tokenizer.decode([12, 11, 2])).toBe('a  </s>');
});

it('merges by rank, not by score, in a gemma4 vocabulary, which always gets its BOS', () => {
  const values = {
    model: ggufValue.string('gemma4'),
    merges: ggufValue.strings(['b c', 'a b']),
    add_bos_token: ggufValue.bool(false),
    bos_token_id: ggufValue.u32(1),
  };
  const tokenizer = loadTokenizer(smallMetadata(['ab', 'bc', 'a', 'b', 'c'], [], values));
  expect(tokenizer.withBos(tokenizer.encode('abc'))).toEqual([1, 5, 4]);
});

it('sorts no more than 30 combining marks at a time', () => {
  const tokenizer = loadTokenizer(metadata.qwen2);
  const text = `1${'\u0301'.repeat(30)}${'\u0323'.repeat(30)}`;
  expect(tokenizer.decode(tokenizer.encode(text))).toBe(text);
});

it('looks at a linear number of pairs in a word that merges into one piece', () => {
  let pairs = 0;
  const ends = mergePieces(new Uint8Array(65536), 'byte', (_text, start, _middle, end) => {
    pairs++;
    return end - start;
  });
  expect(ends[0]).toBe(65536);
  expect(pairs).toBeLessThan(3 * 65536);
});

it.each([
  ['gpt-2', "It'S 2026\n", ['It', "'", 'S', ' 2026', '\n']],
  ['smollm', 'a  12', ['a', '  ', '1', '2']],
  ['llama-bpe', "It'S 2026", ['It', "'S", ' ', '202', '6']],
  ['qwen2', 'e\u0301a 12', ['e', '\u0301a', ' ', '1', '2']],
  ['qwen35', 'e\u0301a 12', ['e\u0301a', ' ', '1', '2']],
  ['tekken', 'e\u0301яЯ12', ['e\u0301я', 'Я', '1', '2']],
  ['pixtral', "It'S 2026", ['It', "'S", ' ', '202', '6']],
  ['minicpm5', 'a  2026', ['a', '  ', '202', '6']],
  ['deepseek-coder', 'if (a1):\n\n x好', ['if', ' (', 'a', '1', '):', '\n', '\n', ' x', '好']],
  ['gpt-4o', "camelCase's", ['camel', "Case's"]],
  ['qwen2', 'a\ufeff\ufeff\u0085\u0085', ['a', '\ufeff\ufeff', '\u0085\u0085']],
])('%s cuts %j into words', (pre, text, words) => {
  expect([...splitWords(text, splitRule(pre).patterns)]).toEqual(words);
});

describe('special tokens', () => {
  const qwen = loadTokenizer(metadata.qwen2);

  it('keeps added words whole and prints them, unlike control tokens and padding', () => {
    expect(qwen.encode('<think>')).toEqual([151667]);
    expect(qwen.decode([151667, 151644, 151900])).toBe('<think>');
  });

  it('ends a turn on more than EOS', () => {
    const llama = loadTokenizer(metadata['llama-bpe']);
    const ends = [...llama.special.endOfTurn].map((id) => llama.spellingOf(id));
    expect(ends).toEqual(expect.arrayContaining(['<|end_of_text|>', '<|eot_id|>']));
    expect(qwen.endsTurn(qwen.encode('</s>')[0])).toBe(false);
  });

  it.each([
    ['phi3', 'a'],
    ['llama', '\n a'],
  ])('%s keeps %j of the space after a control token', (architecture, kept) => {
    const base = [...smallMetadata([], ['<|end|>']), ['general.architecture', ggufValue.string(architecture)]];
    const tokenizer = loadTokenizer(metadataWith({}, base));
    expect(tokenizer.decode(tokenizer.encodeParts([3, '\n a']))).toBe(kept);
    expect(tokenizer.decode(tokenizer.encodeParts([1, '\n a']))).toBe('\n a');
  });
});

it('merges across a space when a token spans one', () => {
  expect(loadTokenizer(smallMetadata(['▁a', '▁b', '▁a▁b'])).encode('a b')).toEqual([5]);
});

it('refuses more tokens than the model has embeddings', () => {
  expect(() => loadTokenizer(smallMetadata([]), 258)).toThrow(/259 tokens but 258 embeddings/);
});

it('stops soon after a limit', () => {
  expect(loadTokenizer(metadata.qwen2).encodeParts(['word '.repeat(10_000)], 100)).toHaveLength(101);
});

it.each([
  [{ model: ggufValue.string('gpt2'), pre: ggufValue.string('novel') }, /pre-tokenizer "novel" is unknown/],
  [{ model: ggufValue.string('gpt2') }, /does not name its pre-tokenizer/],
  [{ model: ggufValue.string('t5') }, /tokenizer is "t5"/],
  [{ scores: ggufValue.array('f32', [0]) }, /scores has 1 entries for 259 tokens/],
  [{ eos_token_id: ggufValue.u32(999) }, /eos_token_id is 999/],
  [
    { model: ggufValue.string('gpt2'), pre: ggufValue.string('qwen2'), merges: ggufValue.strings(['ab']) },
    /not a pair/,
  ],
])('refuses a vocabulary that it would have to guess at (%#)', (values, message) => {
  expect(() => loadTokenizer(smallMetadata([], [], values))).toThrow(message);
});

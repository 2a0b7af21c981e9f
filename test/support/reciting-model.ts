// A small model that wants to say a list of pieces, a token each. If the next is forbidden it takes a later one, as a
// real model takes its second choice. Its blocks add nothing, so each token depends on the last alone.
import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { valueCount } from '../../agent/model/gguf/format.js';
import { ggufValue } from '../../agent/model/gguf/metadata.js';
import { type TensorSource, writeGguf } from '../../agent/model/gguf/writer.js';
import { TOKEN_TYPE } from '../../agent/model/tokenizer/vocabulary.js';
import { CONTROL_TOKENS, modelContents } from './generated-model.js';
import { encodeFloats } from './random-weights.js';
import { CACHE } from './requirements.js';

export interface Recital {
  /** A tag may come once. For a second call, spell it inside a longer piece. */
  readonly pieces: readonly string[];
  readonly template: string;
  /** Tags that are user-defined tokens. By default Qwen's. */
  readonly added?: readonly string[];
  /** Tags that are control tokens. */
  readonly control?: readonly string[];
}

export const QWEN_TAGS = ['<think>', '</think>', '<tool_call>', '</tool_call>', '<tool_response>', '</tool_response>'];
const WIDTH = 64;

/** GPT-2's spelling of each byte. */
const BYTES = (() => {
  let spare = 256;
  const isPrintable = (byte: number) => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
  return Array.from({ length: 256 }, (_, byte) => String.fromCharCode(isPrintable(byte) ? byte : spare++));
})();

/** The path of a cached file. */
export async function recitingModel(recital: Recital): Promise<string> {
  const hash = createHash('sha256').update(JSON.stringify(recital)).digest('hex').slice(0, 12);
  const path = join(CACHE, 'generated', `reciting-${hash}.gguf`);
  if (existsSync(path)) return path;

  const { pieces, template, added = QWEN_TAGS, control = [] } = recital;
  if (pieces.length >= WIDTH) throw new Error(`give fewer than ${WIDTH} pieces`);
  const controls = [...Object.keys(CONTROL_TOKENS), ...control];
  const tags = [...new Set([...controls, ...added])];
  const tokens = [...BYTES, ...tags, BYTES[0].repeat(2)];
  const spelt = (piece: string) => [...Buffer.from(piece)].map((byte) => BYTES[byte]).join('');
  // Each piece that is no tag gets a token of its own, which no prompt has.
  const ids = pieces.map((piece) => (tags.includes(piece) ? tokens.indexOf(piece) : tokens.push(spelt(piece)) - 1));
  if (new Set(ids).size < ids.length) throw new Error('a tag may come only once');
  const typeOf = (token: string, id: number) =>
    tags[id - 256] !== token
      ? TOKEN_TYPE.normal
      : controls.includes(token)
        ? TOKEN_TYPE.control
        : TOKEN_TYPE.userDefined;

  // A token's embedding is its place in the recital, counted from 1. All others, and so all prompts, are at 0.
  const [embedding, head] = [0, 1].map(() => new Float32Array(tokens.length * WIDTH));
  for (let id = 0; id < tokens.length; id++) embedding[id * WIDTH + ids.indexOf(id) + 1] = 1;
  [...ids, CONTROL_TOKENS['<|im_end|>']].forEach((id, index) => {
    for (let place = 0; place <= index; place++)
      head[id * WIDTH + place] = place === index ? 16 : 12 - (index - place) / 8;
  });

  const metadata = {
    'tokenizer.ggml.tokens': ggufValue.strings(tokens),
    'tokenizer.ggml.token_type': ggufValue.array('i32', tokens.map(typeOf)),
    'tokenizer.ggml.merges': ggufValue.strings([`${BYTES[0]} ${BYTES[0]}`]),
    'tokenizer.chat_template': ggufValue.string(template),
  };
  const shape = { blocks: 1, width: WIDTH, vocabSize: tokens.length, trainedContext: 16_384, tied: false };
  const contents = modelContents({ family: 'llama', ...shape, metadata });
  const values = ({ name, shape }: TensorSource) =>
    ({ 'token_embd.weight': embedding, 'output.weight': head })[name] ??
    new Float32Array(valueCount(shape)).fill(name.includes('norm') ? 1 : 0);
  const tensors = contents.tensors.map((tensor) => ({ ...tensor, data: () => [encodeFloats('F32', values(tensor))] }));
  await writeGguf(path, { metadata: contents.metadata, tensors });
  return path;
}

/**
 * A vision tower as layers, from an mmproj file. It turns the patches of one tile into rows that the language model
 * reads in place of embeddings. The patches of each row are adjacent, so joining them is only a change of width.
 */
import { NORMED } from '../families/block.js';
import { Settings, unsupported } from '../families/settings.js';
import { selectRows, Tensors } from '../families/tensors.js';
import { valueCount } from '../gguf/format.js';
import { damaged } from '../gguf/metadata.js';
import type { GgufFile } from '../gguf/reader.js';
import { defineLayer } from '../layer.js';
import { type Activation, type Layer, type MatmulOp, type Op, RESIDUAL } from '../ops.js';

export const CHANNELS = 3;

const ROPE_BASE = 10_000;
const LARGEST = { patch: 64, merge: 8, side: 128 };

/** As `clip.projector_type` has them: SmolVLM's and Qwen3.5's. */
export type TowerKind = 'idefics3' | 'qwen3vl_merger';

export interface TowerSizes {
  /** Pixels along a patch's side. */
  readonly patch: number;
  /** Patches along the side of the square that becomes one row of the prompt. */
  readonly merge: number;
  /** Patches along the side of the table of positions. */
  readonly side: number;
  readonly width: number;
  /** The language model's width. */
  readonly outputWidth: number;
}

export interface Tower extends TowerSizes {
  readonly kind: TowerKind;
  readonly gguf: GgufFile;
  /** By channel, of values from 0 to 1. */
  readonly mean: readonly number[];
  readonly deviation: readonly number[];
  /** Pixels along the longer side of the most tiles that the model was trained on. */
  readonly longestSide: number;
  /** [side][side][width], added to the first layer's result. */
  readonly positions: Float32Array;
  /** The patches' embedding; two for each block, as only its attention must see all patches at once; the projection. */
  readonly layers: readonly Layer[];
}

/** A patch's kernel is stored as [x, y, channel, output], which is a matrix already. */
function withKernelsAsMatrices(gguf: GgufFile): GgufFile {
  const tensors = [...gguf.tensors].map(([name, tensor]) => {
    const { shape } = tensor;
    return [
      name,
      shape.length === 4 ? { ...tensor, shape: [valueCount(shape.slice(0, 3)), shape[3]] } : tensor,
    ] as const;
  });
  return { ...gguf, tensors: new Map(tensors) };
}

function readSizes({ tensors, path }: GgufFile, settings: Settings, kind: TowerKind): TowerSizes {
  const side = Math.sqrt(tensors.get('v.position_embd.weight')?.shape[1] ?? 0);
  const mergeKey = kind === 'idefics3' ? 'projector.scale_factor' : 'spatial_merge_size';
  const merge = settings.count(mergeKey, 2, 1, LARGEST.merge);
  if (!Number.isInteger(side) || side < 2 || side > LARGEST.side || side % merge !== 0) {
    throw damaged(path, `its table of positions is no square of ${merge} × ${merge} patches`);
  }
  const patch = settings.count('patch_size', undefined, 1, LARGEST.patch);
  const outputWidth = tensors.get(kind === 'idefics3' ? 'mm.model.fc.weight' : 'mm.2.weight')?.shape[1] ?? 0;
  return { patch, merge, side, width: settings.count('embedding_length'), outputWidth };
}

function byChannel(settings: Settings, key: string, least: number): number[] {
  const values = Array.from(settings.numbers(key));
  if (values.length === CHANNELS && values.every((value) => value >= least && value <= 1)) return values;
  throw settings.invalid(key, `is not ${CHANNELS} numbers from ${least} to 1`);
}

/** The first half of a head's pairs turns by the patch's row, and the second half by its column. */
function gridRope(value: string, headSize: number): Op {
  const perAxis = headSize / 4;
  const frequencies = Float32Array.from(
    { length: 2 * perAxis },
    (_, pair) => ROPE_BASE ** (-(pair % perAxis) / perAxis),
  );
  const axes = Int32Array.from(frequencies, (_, pair) => (pair < perAxis ? 1 : 2));
  return { op: 'rope', value, headSize, pairs: 'halves', frequencies, magnitude: 1, axes };
}

function towerLayers(
  gguf: GgufFile,
  tensors: Tensors,
  settings: Settings,
  kind: TowerKind,
  sizes: TowerSizes,
): Layer[] {
  const { width, outputWidth } = sizes;
  const isQwen = kind === 'qwen3vl_merger';
  const heads = settings.count('attention.head_count');
  const headSize = width / heads;
  if (headSize % (isQwen ? 4 : 1) !== 0) throw settings.invalid('attention.head_count', `does not divide ${width}`);
  const epsilon = settings.positive('attention.layer_norm_epsilon');
  const [patchValues, joinedWidth] = [CHANNELS * sizes.patch ** 2, width * sizes.merge ** 2];

  const norm = (name: string): Op => {
    const [gain, bias] = ['weight', 'bias'].map((part) => tensors.vector(`${name}.${part}`, width));
    return { op: 'norm', kind: 'layer', input: RESIDUAL, output: NORMED, size: width, gain, bias, epsilon };
  };
  const linear = (name: string, input: string, output: string, columns: number, rows?: number): MatmulOp => {
    const weight = tensors.matrix(`${name}.weight`, columns, rows);
    const bias = tensors.has(`${name}.bias`) && { bias: tensors.vector(`${name}.bias`, weight.rows) };
    return { op: 'matmul', input, output, weight, ...bias };
  };
  const addBack = (name: string, input: string, columns: number): Op => ({
    ...linear(name, input, RESIDUAL, columns, width),
    accumulate: true,
  });
  const activate = (value: string, activation: Activation): Op => ({
    op: 'activation',
    input: value,
    output: value,
    activation,
  });

  /** Qwen has a kernel for each of two frames of a video, and a still picture is both. */
  const embedPatches = (): Op[] => {
    const first = linear('v.patch_embd', RESIDUAL, 'patches', patchValues, width);
    if (!isQwen) return [first];
    const weight = tensors.matrix('v.patch_embd.weight.1', patchValues, width);
    return [first, { op: 'matmul', input: RESIDUAL, output: 'patches', weight, accumulate: true }];
  };
  const queryKeyValue = (block: string): Op[] => {
    const parts = ['q', 'k', 'v'];
    if (!isQwen) return parts.map((part) => linear(`${block}.attn_${part}`, NORMED, part, width, width));
    const fused = tensors.matrix(`${block}.attn_qkv.weight`, width, 3 * width);
    const bias = tensors.vector(`${block}.attn_qkv.bias`, 3 * width);
    const products = parts.map((output, index): Op => {
      const weight = selectRows(fused, output, [[index * width, width]]);
      return { op: 'matmul', input: NORMED, output, weight, bias: bias.subarray(index * width, (index + 1) * width) };
    });
    return [...products, gridRope('q', headSize), gridRope('k', headSize)];
  };
  const attention = (block: string): Op[] => {
    const shape = { heads, kvHeads: heads, headSize, scale: 1 / Math.sqrt(headSize), kvType: 'f16' } as const;
    return [
      norm(`${block}.ln1`),
      ...queryKeyValue(block),
      { op: 'attention', cache: 'none', query: 'q', key: 'k', value: 'v', output: 'attended', ...shape },
      addBack(`${block}.attn_out`, 'attended', width),
    ];
  };
  const feedForward = (block: string): Op[] => {
    // Older files have the two names swapped.
    const isSwapped = gguf.tensors.get(`${block}.ffn_up.weight`)?.shape[0] !== width;
    const [up, down] = isSwapped ? ['ffn_down', 'ffn_up'] : ['ffn_up', 'ffn_down'];
    const widen = linear(`${block}.${up}`, NORMED, 'up', width);
    const narrow = addBack(`${block}.${down}`, 'up', widen.weight.rows);
    return [norm(`${block}.ln2`), widen, activate('up', 'gelu_tanh'), narrow];
  };
  const project = (): Op[] =>
    isQwen
      ? [
          linear('mm.0', NORMED, 'up', joinedWidth, joinedWidth),
          activate('up', 'gelu'),
          linear('mm.2', 'up', 'rows', joinedWidth, outputWidth),
        ]
      : [linear('mm.model.fc', NORMED, 'rows', joinedWidth, outputWidth)];

  const layers = [defineLayer(0, 'embed', patchValues, embedPatches())];
  for (let index = 0; index < settings.count('block_count'); index++) {
    for (const half of [attention, feedForward]) {
      layers.push(defineLayer(layers.length, `${layers.length - 1}`, width, half(`v.blk.${index}`)));
    }
  }
  layers.push(defineLayer(layers.length, 'head', joinedWidth, [norm('v.post_ln'), ...project()]));
  return layers;
}

/** Checks the header in full. The tower's vectors hold zeros until `fill` has read them. */
export function planTower(file: GgufFile, kind: TowerKind): { tower: Tower; fill(): Promise<void> } {
  const gguf = withKernelsAsMatrices(file);
  const [settings, tensors] = [new Settings(gguf.metadata, 'clip.vision.'), new Tensors(gguf)];
  if (!gguf.metadata.boolean('clip.use_gelu', false)) throw unsupported(gguf.path, 'its activation is not GELU');
  const sizes = readSizes(gguf, settings, kind);
  const tower = {
    kind,
    gguf: file,
    ...sizes,
    mean: byChannel(settings, 'image_mean', 0),
    deviation: byChannel(settings, 'image_std', 0.001),
    // Older files do not say. Every SmolVLM was trained on four tiles a side.
    longestSide: settings.count('preproc_image_size', 4 * sizes.side * sizes.patch),
    positions: tensors.vector('v.position_embd.weight', sizes.width, sizes.side ** 2),
    layers: towerLayers(gguf, tensors, settings, kind, sizes),
  };
  tensors.refuseUntaken();
  return { tower, fill: () => tensors.fillVectors() };
}

/** What a model is made of and what it asks of a board, without its matrices. The keys are those of `inspect --json`. */

import { obstacleTo } from '../backend/backend.js';
import { KNOWN_BACKENDS } from '../backend/registry.js';
import { valueCount } from '../model/gguf/format.js';
import { bytesPerStep, stateBytes, weightBytes, weightsOf } from '../model/layer.js';
import type { Model } from '../model/model.js';
import type { Layer } from '../model/ops.js';
import type { WeightType } from '../model/weight-types.js';
import { maxRowsFor } from '../runtime/loaded-model.js';
import { memoryNeed } from '../runtime/memory.js';
import { sum } from '../util/sum.js';

export interface LayerReport {
  readonly name: string;
  readonly types: WeightType[];
  readonly bytes: number;
  readonly bytes_per_token: number;
  /** Those that can run the whole layer, installed or not. */
  readonly backends: string[];
  /** Why each of the others cannot. */
  readonly obstacles: Record<string, string>;
}

export interface Inspection {
  readonly name: string;
  readonly family: string;
  readonly path: string;
  readonly file_bytes: number;
  readonly parameters: number;
  readonly vocab_size: number;
  readonly trained_context: number;
  readonly context: number;
  readonly kv_type: string;
  readonly has_mtp: boolean;
  readonly types: Record<string, { tensors: number; bytes: number }>;
  /** Weights read to decode one token. */
  readonly bytes_per_token: number;
  readonly head_share: number;
  /** For one sequence of `context` tokens. */
  readonly cache_bytes: number;
  /** To run that sequence on the CPU. */
  readonly memory_bytes: number;
  readonly layers: LayerReport[];
  readonly warnings: readonly string[];
}

function describeLayer(layer: Layer): LayerReport {
  const verdicts = [...KNOWN_BACKENDS].map(([name, able]) => [name, obstacleTo(layer, able)] as const);
  return {
    name: layer.name,
    types: [...new Set(weightsOf(layer).map((weight) => weight.type))].sort(),
    bytes: sum(weightsOf(layer).map(weightBytes)),
    bytes_per_token: layer.phase === 'prefill' ? 0 : bytesPerStep(layer),
    backends: verdicts.filter(([, obstacle]) => !obstacle).map(([name]) => name),
    obstacles: Object.fromEntries(verdicts.flatMap(([name, obstacle]) => (obstacle ? [[name, obstacle]] : []))),
  };
}

export function inspectModel(model: Model): Inspection {
  const { context } = model;
  const tensors = [...model.gguf.tensors.values()];
  const types: Inspection['types'] = {};
  for (const { type, bytes } of tensors) {
    types[type] = { tensors: (types[type]?.tensors ?? 0) + 1, bytes: (types[type]?.bytes ?? 0) + bytes };
  }
  const layers = model.layers.map(describeLayer);
  const bytesPerToken = sum(layers.map((layer) => layer.bytes_per_token));
  return {
    name: model.name,
    family: model.family,
    path: model.gguf.path,
    file_bytes: model.fileBytes,
    parameters: sum(tensors.map(({ shape }) => valueCount(shape))),
    vocab_size: model.vocabSize,
    trained_context: model.trainedContext,
    context,
    kv_type: model.kvType,
    has_mtp: model.mtp !== undefined,
    types,
    bytes_per_token: bytesPerToken,
    head_share: layers[layers.length - 1].bytes_per_token / bytesPerToken,
    cache_bytes: sum(model.layers.map((layer) => stateBytes(layer, context))),
    memory_bytes: memoryNeed(model, {
      context,
      slots: 1,
      maxRows: maxRowsFor(model),
      maxOutputs: 1,
      threads: 4,
      activations: 'int8',
    }),
    layers,
    warnings: model.warnings,
  };
}

/**
 * Measures, on real activations, what each tensor's rounding costs. `coarse` is the same model in 4 bits. Swapping in
 * one of its tensors gives the error that the tensor adds to its block's output. At a few depths the whole coarse block's
 * output is carried on to the logits, which tells how much KL divergence a unit of such error causes there.
 */
import type { Backend } from '../../backend/backend.js';
import { klDivergence } from '../../engine/logits.js';
import { outputOf } from '../../model/layer.js';
import type { Model } from '../../model/model.js';
import type { Layer, Op } from '../../model/ops.js';
import { type JobOptions, report } from '../../model/progress.js';
import { columnPower, cutShort, meanByRow, relativeError, runLayer, type Stream } from './layer-bench.js';

export interface Sensitivities {
  /** By tensor: the mean square of the activations that multiply each column. */
  readonly importance: Map<string, Float32Array>;
  /** By tensor: the KL divergence that its coarse version alone is expected to cause. */
  readonly divergence: Map<string, number>;
}

interface Probe {
  readonly layerId: number;
  /** What the coarse layer added, as `relativeError`. */
  readonly error: number;
  stream: Stream;
}

/** Each costs a pass over the rest of the model. */
const PROBED_BLOCKS = 6;
const TINY = 1e-30;

/** The file's tensor that an op reads. Several ops may read parts of one. */
function tensorOf({ gguf }: Model, op: Op): string | undefined {
  if (!('weight' in op)) return undefined;
  const [{ path, offset }] = op.weight.ranges;
  return [...gguf.tensors.values()].find(
    (each) => each.path === path && each.offset <= offset && offset < each.offset + each.bytes,
  )?.name;
}

async function measureImportance(backend: Backend, model: Model, layer: Layer, inputs: Stream[], into: Sensitivities) {
  const powers = new Map<string, Float32Array>();
  for (const [index, op] of layer.ops.entries()) {
    if (op.op === 'matmul') {
      const power =
        powers.get(op.input) ??
        columnPower(await runLayer(backend, cutShort(layer, index, op.input), inputs), op.weight.columns);
      powers.set(op.input, power);
      into.importance.set(tensorOf(model, op) ?? op.weight.name, power);
    }
    powers.delete(outputOf(op));
  }
}

/** KL divergence per unit of error at a layer, geometrically between the probes on either side. */
function gainAt(layerId: number, gains: readonly { layerId: number; gain: number }[]): number {
  const before = gains.findLast((each) => each.layerId <= layerId) ?? gains[0];
  const after = gains.find((each) => each.layerId >= layerId) ?? before;
  const share = (layerId - before.layerId) / (after.layerId - before.layerId || 1);
  return before.gain ** (1 - share) * after.gain ** share;
}

/** Importance comes from all windows, errors from the first. The back end is open, with room for a window. */
export async function measureSensitivities(
  backend: Backend,
  exact: Model,
  coarse: Model,
  windows: readonly Int32Array[],
  job: JobOptions,
): Promise<Sensitivities> {
  const result: Sensitivities = { importance: new Map(), divergence: new Map() };
  const add = (tensor: string, divergence: number) =>
    result.divergence.set(tensor, (result.divergence.get(tensor) ?? 0) + divergence);
  const runOne = async (layer: Layer, stream: Stream) => (await runLayer(backend, layer, [stream]))[0];
  const head = exact.layers[exact.layers.length - 1];
  const spread = Array.from(
    { length: PROBED_BLOCKS },
    (_, i) => 1 + Math.round((i * (head.id - 2)) / (PROBED_BLOCKS - 1)),
  );
  const errors: { tensor: string; layerId: number; error: number }[] = [];
  const probes: Probe[] = [];
  let streams: Stream[] = windows.map((tokens) => ({ tokens, values: new Float32Array(0) }));

  for (const layer of exact.layers.slice(0, -1)) {
    job.signal?.throwIfAborted();
    report(job, 'measure', exact.name, layer.id, exact.layers.length);
    await measureImportance(backend, exact, layer, streams, result);
    const outputs = await runLayer(backend, layer, [...streams, ...probes.map((probe) => probe.stream)]);
    for (const [index, probe] of probes.entries()) probe.stream = outputs[streams.length + index];
    const tensors = layer.ops.map((op) => tensorOf(exact, op));
    for (const tensor of new Set(tensors.filter((name) => name !== undefined))) {
      const ops = layer.ops.map((op, index) => (tensors[index] === tensor ? coarse.layers[layer.id].ops[index] : op));
      const error = meanByRow(outputs[0], await runOne({ ...layer, ops }, streams[0]), relativeError);
      errors.push({ tensor, layerId: layer.id, error });
    }
    if (layer.id === 0 || spread.includes(layer.id)) {
      const stream = await runOne(coarse.layers[layer.id], streams[0]);
      probes.push({ layerId: layer.id, error: meanByRow(outputs[0], stream, relativeError), stream });
    }
    streams = outputs.slice(0, streams.length);
  }

  await measureImportance(backend, exact, head, streams, result);
  const logits = await runOne(head, streams[0]);
  const divergenceOf = async (layer: Layer, stream: Stream) =>
    Math.max(TINY, meanByRow(logits, await runOne(layer, stream), klDivergence));
  const gains: { layerId: number; gain: number }[] = [];
  for (const { layerId, error, stream } of probes) {
    gains.push({ layerId, gain: (await divergenceOf(head, stream)) / Math.max(TINY, error) });
  }
  for (const { tensor, layerId, error } of errors) add(tensor, error * gainAt(layerId, gains));
  for (const tensor of head.ops.flatMap((op) => tensorOf(exact, op) ?? [])) {
    add(tensor, await divergenceOf(coarse.layers[head.id], streams[0]));
  }
  report(job, 'measure', exact.name, exact.layers.length, exact.layers.length);
  return result;
}

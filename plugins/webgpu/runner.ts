/** Runs a request: one plan of commands, one submission unless that would be too long or too fast, and one wait. */
import type { RunOutput, RunRequest } from '../../agent/backend/backend.js';
import { HexlingError } from '../../agent/errors.js';
import { isRowWise, outputWidth } from '../../agent/model/layer.js';
import { RESIDUAL } from '../../agent/model/ops.js';
import { sum } from '../../agent/util/sum.js';
import type { Extent, Gpu } from './gpu.js';
import type { Kernels } from './kernels.js';
import { type Feed, type LoadedLayer, RETURNED } from './loaded-layer.js';
import { gather } from './ops/gather.js';
import { MOST_MATVEC_ROWS } from './ops/matmul.js';
import { decodeTopK, topK } from './ops/top-k.js';
import { type Span, spansOf, tableOf } from './rows.js';
import type { Scratch } from './scratch.js';
import { type Shape, Step, TABLE_BUFFER } from './step.js';
import { cut, encode, Speed, type Submission, send } from './submissions.js';

const RESULTS = 'results';
const MOST_PLANS = 16;

interface Plan {
  readonly submissions: readonly Submission[];
  readonly feeds: ReadonlyMap<string, Feed>;
  /** Of the launches that know theirs. Counting the others' bounds would make the device seem faster than it is. */
  readonly work: number;
  /** The results are the hidden rows, then the output. */
  readonly hiddenBytes: number;
  readonly resultBytes: number;
  /** For the next step of this shape, encoded while the device was busy with the last. */
  encoded?: GPUCommandBuffer;
}

function shapeOf({ slots, bytesPerSecond }: RunRequest, spans: readonly Span[]): Shape {
  const longest = Math.max(...spans.map(({ position, count }) => position + count));
  // Rounded up, so that one plan serves many steps. A byte rate needs the true figure.
  const reach = bytesPerSecond ? longest : 2 ** Math.ceil(Math.log2(longest));
  const longestSpan = Math.max(...spans.map(({ count }) => count));
  return { rows: slots.length, spans: spans.length, longestSpan, reach, chosen: 0 };
}

export class Runner {
  readonly counters = { kernels: 0, plans: 0 };
  private readonly plans = new Map<string, Plan>();
  /** Steps of a few rows wait for memory, and the others for arithmetic. */
  private readonly speeds = { few: new Speed(), many: new Speed() };

  constructor(
    private readonly gpu: Gpu,
    private readonly scratch: Scratch,
    private readonly kernels: Kernels,
  ) {}

  /** After buffers were freed. */
  forget(): void {
    this.plans.clear();
    this.kernels.forgetBindings();
  }

  async run(layers: readonly LoadedLayer[], request: RunRequest): Promise<RunOutput> {
    const { gpu, scratch } = this;
    const { bytesPerSecond = 0, topK: k = 0 } = request;
    const spans = spansOf(request);
    const speed = request.slots.length > MOST_MATVEC_ROWS ? this.speeds.many : this.speeds.few;
    const plan = this.planFor(layers, request, shapeOf(request, spans), speed.budget);
    const { submissions, hiddenBytes, resultBytes } = plan;
    gpu.write(scratch.get(TABLE_BUFFER), 0, tableOf(spans, request));
    gpu.write(scratch.get(RESIDUAL), 0, request.input);
    for (const [name, feed] of plan.feeds) gpu.write(scratch.get(name), 0, feed(request));

    const startedAt = performance.now();
    if (submissions.length === 1 && bytesPerSecond === 0) {
      gpu.submit(plan.encoded ?? encode(gpu.device, submissions[0].commands));
      plan.encoded = encode(gpu.device, submissions[0].commands);
    } else await send(gpu, submissions, bytesPerSecond);
    const results = await (resultBytes > 0 ? gpu.read(scratch.get(RESULTS), resultBytes) : gpu.finish());
    if (bytesPerSecond === 0) speed.observe(plan.work, performance.now() - startedAt);
    this.counters.kernels += sum(submissions.map(({ launches }) => launches));

    const bytes = results ?? new ArrayBuffer(0);
    const hidden = new Float32Array(bytes, 0, hiddenBytes / 4);
    if (k > 0) return { ...decodeTopK(new Uint32Array(bytes, hiddenBytes), k), hidden };
    return { output: new Float32Array(bytes, hiddenBytes), hidden };
  }

  /** Runs the launches that `add` makes, with a table of these spans and no rows. */
  async runAside(spans: readonly Span[], add: (step: Step) => void): Promise<void> {
    const shape = { rows: 0, spans: spans.length, longestSpan: 0, reach: 0, chosen: 0 };
    const step = new Step(shape, this.scratch, this.kernels);
    add(step);
    this.gpu.write(this.scratch.get(TABLE_BUFFER), 0, tableOf(spans));
    await send(this.gpu, cut(step.commands, this.speeds.few.budget, 0), 0);
  }

  private planFor(layers: readonly LoadedLayer[], request: RunRequest, shape: Shape, budget: number): Plan {
    const { first, last, outputs, topK, wantsHidden, bytesPerSecond } = request;
    const key = [first, last, outputs.length, topK, wantsHidden, bytesPerSecond, budget, Object.values(shape)].join();
    const plan = this.plans.get(key) ?? this.makePlan(layers, request, shape, budget);
    this.plans.delete(key);
    if (this.plans.size === MOST_PLANS) this.plans.delete([...this.plans.keys()][0]);
    this.plans.set(key, plan);
    return plan;
  }

  private makePlan(layers: readonly LoadedLayer[], request: RunRequest, shape: Shape, budget: number): Plan {
    const { gpu, scratch } = this;
    const { outputs, topK: k = 0, wantsHidden, bytesPerSecond = 0 } = request;
    const last = layers[layers.length - 1];
    const [{ inputWidth, output }, width] = [last.layer, outputWidth(last.layer)];
    const hiddenBytes = wantsHidden ? 4 * shape.rows * inputWidth : 0;
    const resultBytes = hiddenBytes + outputs.length * (k > 0 ? 8 * (k + 1) : 4 * width);
    const results = scratch.reserve(RESULTS, resultBytes, () => gpu.allocateReadable(resultBytes));
    const step = new Step(shape, scratch, this.kernels);
    let filled = 0;
    const give = (from: Extent): void => {
      if (from.bytes > 0) step.commands.push({ from, to: results, at: filled });
      filled += from.bytes;
    };
    const giveOutput = (on: Step, buffer: GPUBuffer): void =>
      give(k > 0 ? topK(on, buffer, width, k) : { buffer, offset: 0, bytes: 4 * on.shape.rows * width });

    for (const loaded of layers.slice(0, -1)) this.addInnerLayer(step, loaded);
    give({ buffer: step.value(RESIDUAL), offset: 0, bytes: hiddenBytes });
    if (outputs.length === shape.rows && shape.rows <= last.rows) {
      last.encode(step);
      giveOutput(step, step.value(output));
    } else if (isRowWise(last.layer)) {
      for (let first = 0; first < outputs.length; first += last.rows) {
        const some = step.narrowed(first, Math.min(last.rows, outputs.length - first), { [RESIDUAL]: RETURNED });
        if (inputWidth > 0) gather(some, step.value(RESIDUAL), some.value(RESIDUAL), inputWidth);
        last.encode(some);
        giveOutput(some, some.value(output));
      }
    } else {
      last.encode(step);
      const returned = step.narrowed(0, outputs.length);
      if (outputs.length > 0) gather(returned, step.value(output), scratch.get(RETURNED), width);
      giveOutput(returned, scratch.get(RETURNED));
    }
    this.counters.plans++;
    const feeds = new Map(layers.flatMap((loaded) => [...loaded.feeds]));
    const work = sum(step.commands.map((each) => ('isExact' in each && each.isExact && each.work) || 0));
    return { submissions: cut(step.commands, budget, bytesPerSecond), feeds, work, hiddenBytes, resultBytes };
  }

  private addInnerLayer(step: Step, loaded: LoadedLayer): void {
    const { layer, rows } = loaded;
    if (step.shape.rows > rows) {
      throw new HexlingError('internal', `layer ${layer.name} is an output head, and takes at most ${rows} rows`);
    }
    loaded.encode(step);
    if (layer.output !== RESIDUAL) gather(step, step.value(layer.output), step.value(RESIDUAL), outputWidth(layer));
  }
}

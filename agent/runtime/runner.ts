/**
 * Runs a graph where its placement says, as far as that can be had: the layers of a back end that has failed, or is
 * still compiling, wait on the CPU. A plugin's fault is a preemption: the layers move, the slots that lost state are
 * reported, and the call has no result. Call it with the device's lock held.
 */
import type { LayerState, RunOutput } from '../backend/backend.js';
import { BackendFault } from '../backend/fault.js';
import { CPU } from '../backend/names.js';
import { hasFlatRow } from '../backend/output-check.js';
import { HexlingError } from '../errors.js';
import type { Graph } from '../model/graph.js';
import { isStateful } from '../model/layer.js';
import type { Layer } from '../model/ops.js';
import { formatSplits, splitsOf } from '../placement/notation.js';
import { backendsOf, hasOwnPrefill, holdersOf, isSamePlacement, type Placement } from '../placement/placement.js';
import type { Phase } from '../placement/profile.js';
import type { Backends, Instance } from './backends.js';
import { type Batch, checkBatch, startsOf } from './batch.js';
import type { Compiler } from './compiler.js';
import { LayerMover, type SlotLengths } from './layer-mover.js';
import { Splits } from './splits.js';

export const NOWHERE: Placement = { prefill: [], decode: [] };

export interface RunnerOptions {
  readonly compiler?: Compiler;
  /** For a graph that goes with another. It may use that one's layers, and is unloaded before they move. */
  readonly beside?: Runner;
  readonly onMove?: (before: Placement) => void;
}

export class Runner {
  wanted = NOWHERE;
  actual = NOWHERE;
  /** Undefined while layers have yet to be moved. */
  private phases?: Readonly<Record<Phase, Splits>>;
  private readonly mover: LayerMover;
  private readonly followers = new Set<Runner>();
  /** Plugins that were retired for wrong values, which may yet prove to be the model's own. */
  private readonly suspects: Set<string>;

  constructor(
    readonly graph: Graph,
    readonly backends: Backends,
    private readonly slots: SlotLengths,
    private readonly options: RunnerOptions = {},
  ) {
    this.mover = new LayerMover(graph.layers, backends, slots);
    this.suspects = options.beside?.suspects ?? new Set();
  }

  get takesSpeculative(): boolean {
    return this.phases?.decode.takesSpeculative ?? false;
  }

  /** The first time a fault is an error; later it falls back. */
  async place(placement: Placement): Promise<void> {
    const before = this.wanted;
    this.wanted = placement;
    try {
      if (before === NOWHERE) await this.move();
      await this.settle(true);
    } catch (error) {
      this.wanted = before;
      throw error;
    }
  }

  /**
   * Takes layers off back ends that can no longer have them. With `readmit`, one that is out of quarantine or has
   * finished compiling gets its layers too. True if anything moved.
   */
  async settle(readmit = false): Promise<boolean> {
    if (await this.options.beside?.settle()) return true;
    const holds = ({ splits }: Splits): boolean => splits.every(({ on }) => this.isUsable(on));
    const isSettled = this.phases && holds(this.phases.decode) && holds(this.phases.prefill);
    if (readmit) this.options.compiler?.catchUp(this.wanted);
    if (isSettled && !(readmit && !isSamePlacement(this.attainable(), this.actual))) return false;
    // Each round retires a plugin, so this ends on the CPU at the latest.
    do await this.move().catch((error: unknown) => this.recover(error));
    while (!this.phases);
    return true;
  }

  /** Undefined if the batch was preempted: plan it again from what the slots have computed now. */
  async run(batch: Batch): Promise<RunOutput | undefined> {
    checkBatch(batch, this.graph, this.backends.session);
    const starts = startsOf(batch);
    if (await this.settle()) return;
    const needsState = !batch.part || this.graph.layers.slice(batch.part[0], batch.part[1] + 1).some(isStateful);
    if (needsState && [...starts].some(([slot, start]) => start > this.slots.computed(slot))) return;
    const phase = 2 * batch.promptRows > batch.slots.length ? 'prefill' : 'decode';
    const splits = this.phases?.[phase] as Splits;
    const { usage } = this.backends;
    const readBefore = usage.bytesRead;
    try {
      await this.mover.handOver([...starts.keys()], (layer) => this.instanceOf(layer, splits));
      const result = await splits.run(batch);
      if (!this.options.beside) usage.countBatch(batch, usage.bytesRead - readBefore);
      if (this.suspects.size > 0 && hasFlatRow(result.output, result.output.length / batch.outputs.length))
        this.acquit();
      return result;
    } catch (error) {
      // The splits before the one that failed have already advanced their recurrent state.
      for (const slot of starts.keys()) this.slots.lose(slot);
      if (error instanceof HexlingError && error.code === 'invalid_model') this.acquit();
      this.recover(error);
      await this.settle();
    }
  }

  /** Gives slot `to` the recurrent state of `from` and its first `length` positions. False if that was preempted. */
  async copy(from: number, to: number, length: number): Promise<boolean> {
    try {
      if (await this.settle()) return false;
      await this.mover.copy(from, to, length);
      return true;
    } catch (error) {
      this.slots.lose(to);
      this.recover(error);
      await this.settle();
      return false;
    }
  }

  /** Gives a slot its state in one layer, such as the keys and values of cross attention. False if that was preempted. */
  async restore(layer: Layer, slot: number, state: LayerState): Promise<boolean> {
    try {
      if (await this.settle()) return false;
      const placeOf = (each: Layer): Instance => this.instanceOf(each, this.phases?.decode as Splits);
      await this.mover.handOver([slot], placeOf);
      await placeOf(layer).backend.restore(layer.id, slot, state);
      return true;
    } catch (error) {
      this.slots.lose(slot);
      this.recover(error);
      await this.settle();
      return false;
    }
  }

  /** Gives its layers' memory back. */
  async unload(): Promise<void> {
    [this.wanted, this.actual, this.phases] = [NOWHERE, NOWHERE, undefined];
    this.options.beside?.followers.delete(this);
    this.mover.loseState(() => true);
    for (const layer of this.ownLayers()) {
      for (const on of this.backends.holdersOf(layer)) {
        on.layers.delete(layer);
        await on.backend.drop(layer.id).catch((error: unknown) => this.recover(error));
      }
    }
  }

  /** Retires the plugin that `error` is the fault of. Throws any other error again. */
  recover(error: unknown): void {
    this.backends.closed.throwIfAborted();
    if (!(error instanceof BackendFault) || error.backend === CPU) throw error;
    const { backend } = error;
    const { layers } = (this.options.beside ?? this).graph;
    const held = layers.map((layer) => this.backends.holdersOf(layer).some((on) => on.backend.name === backend));
    const lost = splitsOf(held.map((isHeld) => (isHeld ? backend : ''))).filter((each) => each.backend);
    if (error.kind === 'wrong_values') this.suspects.add(backend);
    this.backends.device.retire(error, formatSplits(lost, layers));
  }

  /** When the CPU computes the same nonsense, the model is to blame. */
  private acquit(): void {
    for (const backend of this.suspects) this.backends.device.quarantine.clear(backend);
    this.suspects.clear();
  }

  private ownLayers(): Layer[] {
    return this.graph.layers.filter((layer) => !this.options.beside?.graph.layers.includes(layer));
  }

  private instanceOf(layer: Layer, { splits }: Splits): Instance {
    const index = this.graph.layers.indexOf(layer);
    return splits.find(({ last }) => index <= last)?.on as Instance;
  }

  private isUsable(on: Instance | undefined): boolean {
    const isRunning = on !== undefined && this.backends.running.get(on.backend.name) === on;
    return isRunning && (this.options.compiler?.isReady(on, this.wanted) ?? true);
  }

  private attainable(): Placement {
    const { wanted, backends } = this;
    const ready = backendsOf(wanted).filter((name) => name === CPU || this.isUsable(backends.running.get(name)));
    const decode = wanted.decode.map((backend) => (ready.includes(backend) ? backend : CPU));
    const prefill = wanted.prefill.map((backend, index) => (ready.includes(backend) ? backend : decode[index]));
    return { prefill, decode };
  }

  private async move(): Promise<void> {
    const { graph, backends, options, actual: before } = this;
    this.phases = undefined;
    for (const follower of this.followers) await follower.unload();
    options.beside?.followers.add(this);
    this.mover.loseState((on) => !backends.live.has(on));
    this.slots.outdate?.();
    const placement = this.attainable();
    const targets = this.ownLayers().map(
      (layer) => [layer, holdersOf(placement, graph.layers.indexOf(layer))] as const,
    );
    await this.mover.moveAll(new Map(targets));
    for (const on of [...backends.live]) if (backends.running.get(on.backend.name) !== on) await backends.release(on);
    // Another model may have retired one of them meanwhile.
    if (backendsOf(placement).some((name) => !backends.running.has(name))) return;
    const splitsFor = (phase: Phase): Splits => new Splits(graph, placement[phase], backends, !options.beside);
    const decode = splitsFor('decode');
    this.phases = { decode, prefill: hasOwnPrefill(placement) ? splitsFor('prefill') : decode };
    this.actual = placement;
    for (const backend of backendsOf(placement)) this.suspects.delete(backend);
    options.compiler?.catchUp(this.wanted);
    if (before !== NOWHERE && !isSamePlacement(before, placement)) options.onMove?.(before);
  }
}

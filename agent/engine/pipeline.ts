/**
 * A model's layers on their back ends. A plugin's fault stays in here: its layers move to the CPU, the lost state is
 * computed again from the tokens, and the call that met the fault returns its result as if nothing had happened.
 */
import type { PowerMode, RunOutput, RunRequest, SessionOptions } from '../backend/backend.js';
import type { BackendFault } from '../backend/fault.js';
import { CPU } from '../backend/names.js';
import { hasFlatRow } from '../backend/output-check.js';
import { readMemoryRoom } from '../device/memory.js';
import { HexlingError } from '../errors.js';
import { isRecurrent } from '../model/layer.js';
import type { Model } from '../model/model.js';
import type { Layer } from '../model/ops.js';
import { bytesOn } from '../placement/cost-model.js';
import type { Layout } from '../placement/layout.js';
import { regionsOf } from '../placement/placement.js';
import { Mutex } from '../util/mutex.js';
import type { BackendPool, RunningBackend } from './backend-pool.js';
import { LayerMover } from './layer-mover.js';
import { requireMemory } from './memory-check.js';
import type { Step } from './region-runner.js';
import { checkRows, tokensOf } from './rows.js';
import type { EngineSettings } from './settings.js';
import { SlotHistory } from './slot-history.js';
import { SlotStates } from './slot-states.js';
import { Arrangement, type Runners } from './steering/arrangement.js';
import { runMetered } from './steering/metered-run.js';
import { Pacer } from './steering/pacer.js';
import { Placer } from './steering/placer.js';
import { poolFor, sessionFor } from './steering/setup.js';
import { Usage } from './steering/usage.js';
import type { BackendStatus, EngineStatus, PipelineOptions, QuarantineStatus } from './types.js';

export interface HeadPlace {
  /** Another object whenever layers have moved. */
  readonly layout: Layout;
  readonly head: RunningBackend;
  /** Its memory, less the layers that it holds. */
  freeBytes(): number;
  cpu(): Promise<RunningBackend>;
  /** `backend.run` under the limits. `layers` are those that the request names. */
  run(on: RunningBackend, layers: readonly Layer[], request: RunRequest): Promise<RunOutput>;
}

/** Calls may overlap; they are served in order. */
export class Pipeline {
  readonly steering: Placer;
  private readonly pool: BackendPool;
  private readonly history: SlotHistory;
  private readonly states: SlotStates;
  private readonly arrangement: Arrangement;
  private readonly meters = { pacer: new Pacer(), usage: new Usage() };
  /** A call that waits for the pacer does so here, where it holds up no change of settings. */
  private readonly calls = new Mutex();
  private promptBytes = 0;
  private closing?: Promise<void>;

  constructor(
    private readonly model: Model,
    session: SessionOptions,
    options: PipelineOptions,
    availableBytes: number,
  ) {
    this.pool = poolFor(model, session, options);
    this.history = new SlotHistory(session.slots);
    const mover = new LayerMover(model.layers, this.pool, this.history);
    this.arrangement = new Arrangement(model.layers, this.pool, mover, this.meters, options.onEvent);
    this.states = new SlotStates(this.history, mover, this.arrangement, session.maxRows);
    const ground = { model, pool: this.pool, options, session, availableBytes };
    this.steering = new Placer(ground, this.arrangement, this.meters);
  }

  get session(): SessionOptions {
    return this.pool.session;
  }

  /** What really runs, as ranges. */
  get placement(): string {
    return this.arrangement.placement;
  }

  /** Undefined when prompts run like the rest. */
  get prefillPlacement(): string | undefined {
    return this.arrangement.prefillPlacement;
  }

  get traffic(): NonNullable<EngineStatus['traffic']> {
    const boundaries = regionsOf(this.arrangement.actual.decode).length - 1;
    return { ...this.meters.usage.traffic, boundaries, promptBytes: this.promptBytes };
  }

  backends(): BackendStatus[] {
    return [...this.pool.running].map(([name, { capabilities, busyMs, counters }]) => {
      const { device, emulated, binaryHash } = capabilities;
      return { name, device, emulated, busyMs, counters, ...(binaryHash && { binaryHash }) };
    });
  }

  quarantined(): QuarantineStatus[] {
    return this.pool.quarantined();
  }

  /** For one back end, or all. Returns those that were out and are being tried again. */
  clearQuarantine(backend?: string): string[] {
    return [...new Set([...this.pool.clearQuarantine(backend), ...this.steering.retryProfiles(backend)])];
  }

  /** The logits of the rows in `outputs`. */
  async step(step: Omit<Step, 'best' | 'wantsHidden'>): Promise<Float32Array> {
    return (await this.run(step)).output;
  }

  /** A step that may take shortcuts. One with speculative rows must be followed by `keep` for each of their slots. */
  run(step: Step): Promise<RunOutput> {
    return this.inTurn(async () => {
      checkRows(step, this.session, this.model.vocabSize);
      const { positions, outputs } = step;
      const promptRows =
        step.promptRows ?? (positions.includes(0) || outputs.length < positions.length ? positions.length : 0);
      const phase = 2 * promptRows > positions.length ? 'prefill' : 'decode';
      const slots = this.history.rewindFor(step);
      if (promptRows > 0) this.arrangement.readmit();
      const faults: BackendFault[] = [];
      const readBefore = this.meters.usage.bytesRead;
      try {
        const advance = (runners: Runners) => this.states.advance(runners, phase, step, slots);
        const result = await this.arrangement.withRecovery(advance, faults);
        if (faults.length > 0 && hasFlatRow(result.output, result.output.length / outputs.length)) this.pardon(faults);
        this.count(step, promptRows, this.meters.usage.bytesRead - readBefore);
        return result;
      } catch (error) {
        if (error instanceof HexlingError && error.code === 'invalid_model') this.pardon(faults);
        throw error;
      }
    });
  }

  /** Whether speculative rows are taken back at no cost just now. If not, a checkpoint is far cheaper than they are. */
  get takesSpeculative(): boolean {
    const { decode } = this.arrangement.actual;
    return this.model.layers.filter(isRecurrent).every(({ id }) => {
      const able = this.pool.running.get(decode[id])?.capabilities;
      return able?.takesSpeculative && Math.min(able.maxRows, this.session.maxRows) >= this.session.maxOutputs;
    });
  }

  /** Takes back the speculative rows from position `length` on. Returns how many tokens are left: fewer after a move. */
  keep(slot: number, length: number): number {
    return this.history.settle(slot, length);
  }

  /** For tokens beyond one per sequence and step, such as accepted drafts. They count against the limit. */
  countTokens(tokens: number): void {
    this.meters.pacer.charge(tokens);
    this.meters.usage.countTokens(tokens, 0);
  }

  /** Gives slot `to` the first `length` positions of `from`. A recurrent model needs `length` to be all of them. */
  copy(from: number, to: number, length: number): Promise<void> {
    return this.recovering((runners) => this.states.copy(runners, from, to, length, length));
  }

  /** Keeps the recurrent state of `slot` in `spare`, which is good for nothing but `rollBack`. */
  checkpoint(slot: number, spare: number): Promise<void> {
    return this.recovering((runners) => this.states.copy(runners, slot, spare, 0));
  }

  /** Takes `slot` back to its checkpoint. */
  rollBack(slot: number, spare: number): Promise<void> {
    return this.recovering(this.states.rollBack(slot, spare));
  }

  /** Runs `work` between two steps, with the back end that holds the head. After a fault it is run again. */
  besideHead<T>(work: (place: HeadPlace) => Promise<T>): Promise<T> {
    return this.recovering(async () => {
      const { actual } = this.arrangement;
      const name = actual.decode[actual.decode.length - 1];
      const head = await this.pool.get(name);
      return work({
        layout: actual,
        head,
        freeBytes: () =>
          head.capabilities.memoryBytes - bytesOn({ ...this.model, session: this.session }, actual, name),
        cpu: () => this.pool.get(CPU),
        run: (on, layers, request) => runMetered(this.meters, on, layers, request),
      });
    });
  }

  /** See `Engine.configure`. */
  configure(settings: EngineSettings): Promise<void> {
    return this.steering.configure(settings);
  }

  setPower(power: PowerMode): Promise<void> {
    return this.steering.amend({ power });
  }

  /** Moves layers between two steps, with their state. A placement that cannot be had is refused, and nothing moves. */
  place(placement: string): Promise<void> {
    return this.steering.amend({ placement });
  }

  close(): Promise<void> {
    this.arrangement.closed = true;
    this.meters.pacer.close();
    const { pool, arrangement, steering } = this;
    this.closing ??= Promise.all([pool.closePlugins(), arrangement.idle(), steering.idle()]).then(() =>
      pool.closeCpu(),
    );
    return this.closing;
  }

  private inTurn<T>(work: () => Promise<T>): Promise<T> {
    return this.calls.take(async () => {
      await this.meters.pacer.ready();
      return this.arrangement.inTurn(work);
    });
  }

  private recovering<T>(work: (runners: Runners) => Promise<T>): Promise<T> {
    return this.inTurn(() => this.arrangement.withRecovery(work));
  }

  private count(step: Step, promptRows: number, bytes: number): void {
    const { usage } = this.meters;
    if (promptRows === 0) {
      usage.countTokens(tokensOf(step), bytes, step.positions[0]);
      return;
    }
    this.promptBytes += bytes;
    // Rows of other answers return logits too, but a prompt does so only at its end.
    usage.countPrompt(promptRows, step.outputs.length > step.positions.length - promptRows);
    this.steering.reviewIfDue();
  }

  /** When the CPU computes the same nonsense, the model is to blame. */
  private pardon(faults: readonly BackendFault[]): void {
    for (const { kind, backend } of faults) if (kind === 'wrong_values') this.pool.clearQuarantine(backend);
  }
}

export async function openPipeline(model: Model, options: PipelineOptions = {}): Promise<Pipeline> {
  const session = await sessionFor(model, options);
  const room = await readMemoryRoom();
  requireMemory(model, session, room);
  const pipeline = new Pipeline(model, session, options, room.availableBytes);
  try {
    await pipeline.configure(options.settings ?? {});
    return pipeline;
  } catch (error) {
    await pipeline.close();
    throw error;
  }
}

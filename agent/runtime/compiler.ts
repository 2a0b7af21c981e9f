/** Has a back end that compiles each split do so ahead, beside the requests, while it holds no layers. */
import { BackendFault } from '../backend/fault.js';
import { PluginBackend } from '../backend/plugin/plugin-backend.js';
import { messageOf } from '../errors.js';
import type { Layer } from '../model/ops.js';
import { formatSplits, type Split, splitsOf } from '../placement/notation.js';
import { backendsOf, type Placement } from '../placement/placement.js';
import { type Backends, compilesSplits, type Instance } from './backends.js';
import type { Calibrator } from './calibration/calibrator.js';
import type { EventListener } from './status.js';

export class Compiler {
  /** Under any limit on bandwidth, such a back end cuts its programs differently. */
  bytesPerSecond = 0;
  private readonly done = new WeakMap<Instance, Set<string>>();

  constructor(
    private readonly layers: readonly Layer[],
    private readonly backends: Backends,
    private readonly calibrator: Calibrator,
    private readonly onEvent?: EventListener,
  ) {}

  isReady(on: Instance, placement: Placement): boolean {
    return !on.compiling && this.missing(on, placement).length === 0;
  }

  /** Starts what `placement` still needs. A back end that is not ready begins once its layers have left. */
  catchUp(placement: Placement): void {
    for (const name of backendsOf(placement)) {
      const on = this.backends.running.get(name);
      if (!on || on.compiling || on.layers.size > 0 || this.isReady(on, placement)) continue;
      this.compile(on, placement).catch((error: unknown) => this.giveUp(on, error));
    }
  }

  /** For a caller that would rather wait, and be told of a failure. No layers may be loaded yet. */
  async compileNow(placement: Placement): Promise<void> {
    for (const name of backendsOf(placement)) {
      const on = this.backends.running.get(name);
      if (on && !this.isReady(on, placement)) await this.compile(on, placement);
    }
  }

  private keyOf({ first, last }: Split): string {
    return `${first} ${last} ${this.bytesPerSecond > 0}`;
  }

  private missing(on: Instance, { prefill, decode }: Placement): Split[] {
    if (!compilesSplits(on)) return [];
    const splits = [...splitsOf(prefill), ...splitsOf(decode)].filter(({ backend }) => backend === on.backend.name);
    return splits.filter((split) => !this.done.get(on)?.has(this.keyOf(split)));
  }

  private async compile(on: Instance, placement: Placement): Promise<void> {
    const { backend } = on;
    const done = this.done.get(on) ?? new Set();
    this.done.set(on, done);
    on.compiling = true;
    for (let [split] = this.missing(on, placement); split; [split] = this.missing(on, placement)) {
      const [key, layers] = [this.keyOf(split), formatSplits([split], this.layers)];
      this.onEvent?.({ type: 'backend_preparing', message: `Preparing ${layers}.`, backend: backend.name, layers });
      const own = this.layers.slice(split.first, split.last + 1);
      if (backend instanceof PluginBackend) {
        if (on.capabilities.facts?.needs_peaks === 1) await this.calibrate(backend, own, placement);
        await backend.prepare(own, this.bytesPerSecond);
      }
      done.add(key);
    }
    if (this.backends.power) await backend.setPower(this.backends.power);
    on.compiling = false;
    const message = `${backend.name} is prepared, and takes its layers with the next request.`;
    this.onEvent?.({ type: 'backend_prepared', message, backend: backend.name });
  }

  /** Up to the last layer of all its splits, as each layer needs those before it. */
  private async calibrate(
    backend: PluginBackend,
    own: readonly Layer[],
    { prefill, decode }: Placement,
  ): Promise<void> {
    const { name } = backend;
    const lastId = Math.max(prefill.lastIndexOf(name), decode.lastIndexOf(name));
    const message = `Calibrating the model for ${name}.`;
    const peaks = await this.calibrator.peaksUpTo(lastId, () =>
      this.onEvent?.({ type: 'backend_calibrating', message, backend: name }),
    );
    await backend.setPeaks(own.map(({ id }) => peaks[id]));
  }

  private giveUp(on: Instance, error: unknown): void {
    const { name } = on.backend;
    if (this.backends.closed.aborted || this.backends.running.get(name) !== on) return;
    this.backends.device.retire(
      error instanceof BackendFault ? error : new BackendFault(name, 'error', messageOf(error)),
    );
  }
}

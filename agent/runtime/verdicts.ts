/** Which of a model's layers each plugin computes rightly. Each kind of layer is compared with the CPU once. */
import { createHash } from 'node:crypto';
import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { BackendFault } from '../backend/fault.js';
import { checkSession, compareLayer } from '../backend/layer-check.js';
import { CPU, splitName } from '../backend/names.js';
import { describeHardware } from '../device/hardware.js';
import { weightsOf } from '../model/layer.js';
import type { Layer } from '../model/ops.js';
import { VersionedFile } from '../store/versioned-file.js';
import { buildInfo } from '../util/build-info.js';
import { Mutex } from '../util/mutex.js';
import { packageVersion } from '../util/package-version.js';
import type { Backends, Instance } from './backends.js';

const FORMAT = 1;
const REMEDY = 'update its driver and plugin, or place such layers elsewhere';

interface Verdict {
  readonly failure: string | null;
}

const verdictSchema = {
  parse(value: unknown): Verdict {
    const { failure } = value as Partial<Verdict>;
    if (failure === null || typeof failure === 'string') return { failure };
    throw new Error('it holds no verdict');
  },
};

const shapes = new WeakMap<Layer, string>();

/** A layer's ops, sizes and weight types, without its values. Layers of one shape run the same kernels. */
function shapeOf(layer: Layer): string {
  const withoutValues = (key: string, value: unknown): unknown => {
    if (ArrayBuffer.isView(value)) return value.byteLength;
    return ['id', 'name', 'ranges', 'layer', 'offset', 'scale'].includes(key) ? undefined : value;
  };
  if (!shapes.has(layer)) shapes.set(layer, JSON.stringify(layer, withoutValues));
  return shapes.get(layer) as string;
}

/** Changes with the model's file, the plugin, its driver and the sizes in use. */
async function keyOf({ capabilities, session }: Instance, layer: Layer): Promise<string> {
  const path = weightsOf(layer)[0]?.ranges[0].path;
  const file = path ? await stat(path).catch(() => undefined) : undefined;
  const { board, soc, kernel } = await describeHardware();
  const key = [
    [file?.size, file?.mtimeMs, shapeOf(layer)],
    // The hash of a plugin in TypeScript is only that of its launcher.
    [capabilities.binaryHash, packageVersion(), buildInfo().commit],
    [capabilities.device, board, soc, kernel],
    checkSession(session),
  ];
  return createHash('sha256').update(JSON.stringify(key)).digest('hex').slice(0, 24);
}

export class Verdicts {
  /** By back end, the layers that an instance has passed: one of each shape. Its successors must pass them too. */
  readonly granted = new Map<string, Map<string, Layer>>();
  /** By key. */
  private readonly failures = new Map<string, { shape: string; fault: BackendFault }>();
  private readonly passes = new Set<string>();
  private readonly passed = new WeakMap<Instance, Set<string>>();
  private readonly mutex = new Mutex();

  constructor(
    private readonly backends: Backends,
    private readonly layers: readonly Layer[],
  ) {}

  /** Why the back ends of that name have been refused layers. */
  reasonsAgainst(backend: string): string[] {
    return [...this.failures.values()].flatMap(({ fault }) => (fault.backend === backend ? fault.message : []));
  }

  /** Whether any session of that kind of back end is known to get such a layer wrong. */
  bars(kind: string, layer: Layer): boolean {
    const all = [...this.failures.values()];
    return all.some(({ shape, fault }) => splitName(fault.backend).kind === kind && shape === shapeOf(layer));
  }

  /** Rejects with a BackendFault unless `on` may have all these layers. */
  async require(on: Instance, layers: readonly Layer[]): Promise<void> {
    const fault = await this.faultOf(on, layers);
    if (fault) throw fault;
  }

  /**
   * The first disagreement, if any. A comparison runs in a process of its own, so that `on` can go on answering.
   * Rejects if the plugin fails in another way.
   */
  async faultOf(on: Instance, layers: readonly Layer[]): Promise<BackendFault | undefined> {
    const { name } = on.backend;
    const passed = this.passed.get(on) ?? new Set();
    this.passed.set(on, passed);
    if (name === CPU || layers.every((layer) => passed.has(shapeOf(layer)))) return undefined;
    const session = checkSession(on.session);
    let tester: Instance | undefined;
    const compare = async (layer: Layer): Promise<Verdict> => {
      tester ??= await this.backends.open(name, session);
      const { failure = null } = await compareLayer(tester.backend, tester.capabilities, session, layer, this.layers);
      return { failure };
    };
    return this.mutex.take(async () => {
      try {
        for (const layer of layers) {
          if (passed.has(shapeOf(layer))) continue;
          const fault = await this.judge(name, await keyOf(on, layer), layer, compare);
          if (fault) return fault;
          passed.add(shapeOf(layer));
          this.granted.set(name, (this.granted.get(name) ?? new Map()).set(shapeOf(layer), layer));
        }
      } finally {
        if (tester) await this.backends.release(tester);
      }
    });
  }

  private async judge(
    backend: string,
    key: string,
    layer: Layer,
    compare: (layer: Layer) => Promise<Verdict>,
  ): Promise<BackendFault | undefined> {
    const id = `${backend}-${key}`;
    if (this.passes.has(id) || this.failures.has(id)) return this.failures.get(id)?.fault;
    const { device, closed } = this.backends;
    const { cacheFolder, onEvent } = device.options;
    const path = cacheFolder && join(cacheFolder, 'verdicts', `${id}.json`);
    const file = path ? new VersionedFile(path, FORMAT, verdictSchema) : undefined;
    const stored = await file?.read().catch(() => undefined);
    const { failure } = stored ?? (await compare(layer));
    // The cache only saves time, so a full or read-only disk is no error.
    if (!stored) await file?.write({ failure }).catch(() => {});
    if (failure === null) return void this.passes.add(id);

    const fault = new BackendFault(backend, 'wrong_values', `${failure}; ${REMEDY}`);
    this.failures.set(id, { shape: shapeOf(layer), fault });
    const retry = (): void => {
      device.quarantine.forget(id);
      this.failures.delete(id);
      this.mutex.take(async () => file?.remove()).catch(() => {});
    };
    device.quarantine.hold(id, { backend, retry });
    closed.addEventListener('abort', () => device.quarantine.forget(id));
    const alike = this.layers.filter((each) => shapeOf(each) === shapeOf(layer)).map(({ name }) => name);
    const layers = alike.join(',') || layer.name;
    onEvent?.({ type: 'layers_refused', message: `${fault.message}.`, backend, layers, reason: fault.message });
    return fault;
  }
}

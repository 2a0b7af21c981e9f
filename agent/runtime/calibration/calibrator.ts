/** The peaks of a model's values: from the cache, or measured on the CPU, in turn with the requests and under their limits. */
import { createHash } from 'node:crypto';
import { readdir, rm, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { z } from 'zod';
import { CPU } from '../../backend/names.js';
import { type LayerPeaks, PeakMeter, sessionForPeaks } from '../../backend/peaks.js';
import type { Layer } from '../../model/ops.js';
import { VersionedFile } from '../../store/versioned-file.js';
import { Mutex } from '../../util/mutex.js';
import type { Backends } from '../backends.js';
import type { PlacedModel } from '../resolve-settings.js';
import { courseFor } from './samples.js';

/** Raise it when the samples or the measuring change. */
const FORMAT = 1;
/** Each update of a model leaves a file behind. */
const MOST_FILES = 32;

const storedPeaks = z.array(
  z.object({
    layerId: z.number(),
    input: z.number(),
    ops: z.array(z.object({ result: z.number(), inner: z.number(), levels: z.base64() })),
  }),
);

type Stored = z.infer<typeof storedPeaks>;

function toStored(all: readonly LayerPeaks[]): Stored {
  const text = ({ buffer }: Float32Array): string => Buffer.from(buffer).toString('base64');
  return all.map((layer) => ({ ...layer, ops: layer.ops.map((op) => ({ ...op, levels: text(op.levels) })) }));
}

function fromStored(all: Stored): LayerPeaks[] {
  const floats = (text: string) => new Float32Array(new Uint8Array(Buffer.from(text, 'base64')).buffer);
  return all.map((layer) => ({ ...layer, ops: layer.ops.map((op) => ({ ...op, levels: floats(op.levels) })) }));
}

function fits(peaks: LayerPeaks | undefined, { ops }: Layer): boolean {
  const columns = ops.map((op) => (op.op === 'matmul' ? op.weight.columns : 0));
  return peaks?.ops.map(({ levels }) => levels.length).join() === columns.join();
}

async function removeOldest(folder: string): Promise<void> {
  const paths = (await readdir(folder)).map((name) => join(folder, name));
  const files = await Promise.all(paths.map(async (path) => ({ path, writtenAt: (await stat(path)).mtimeMs })));
  for (const { path } of files.sort((a, b) => b.writtenAt - a.writtenAt).slice(MOST_FILES)) await rm(path);
}

export class Calibrator {
  private known: readonly LayerPeaks[] = [];
  private readonly mutex = new Mutex();

  constructor(
    private readonly model: PlacedModel,
    private readonly backends: Backends,
  ) {}

  /** By layer id. `onMeasuring` is called unless they are known. */
  peaksUpTo(lastId: number, onMeasuring: () => void): Promise<readonly LayerPeaks[]> {
    const layers = this.model.layers.slice(0, lastId + 1);
    const areKnown = (): boolean => layers.every((layer) => fits(this.known[layer.id], layer));
    return this.mutex.take(async () => {
      const file = areKnown() ? undefined : await this.file();
      const stored = await file
        ?.read()
        .then((all = []) => fromStored(all))
        .catch(() => undefined);
      this.known = stored ?? this.known;
      if (!areKnown()) {
        onMeasuring();
        this.known = await this.measure(lastId);
        // The cache only saves time, so a full or read-only disk is no error.
        await file
          ?.write(toStored(this.known))
          .then(() => removeOldest(dirname(file.path)))
          .catch(() => {});
      }
      return this.known;
    });
  }

  /** Not by the file's hash, which would hold up every start. The inode's date changes even where images fix the other. */
  private async file(): Promise<VersionedFile<Stored> | undefined> {
    const { cacheFolder } = this.backends.device.options;
    const { gguf, name, fileBytes, sampleImage } = this.model;
    if (!cacheFolder) return undefined;
    const { mtimeMs, ctimeMs } = (await stat(gguf.path).catch(() => undefined)) ?? {};
    const key = createHash('sha256').update(JSON.stringify([name, fileBytes, mtimeMs, ctimeMs]));
    if (sampleImage) key.update('with images');
    return new VersionedFile(join(cacheFolder, 'peaks', `${key.digest('hex').slice(0, 24)}.json`), FORMAT, storedPeaks);
  }

  private async measure(lastId: number): Promise<LayerPeaks[]> {
    const { backends } = this;
    const course = await courseFor(this.model);
    const cpu = await backends.open(CPU, sessionForPeaks(backends.session, course.length));
    const meter = new PeakMeter(cpu.backend, this.model.layers, (layer, request) =>
      backends.device.compute(backends.closed, () => backends.run(cpu, [layer], request, 0)),
    );
    const all: LayerPeaks[] = [];
    try {
      await course.run(async (layer, sample) => {
        const { peaks, output } = await meter.measure(layer, sample);
        all[layer.id] = peaks;
        return output;
      }, lastId);
      return all;
    } finally {
      await backends.release(cpu);
    }
  }
}

/** A chat model's vision tower on the device. It is loaded, placed and counted like a model of its own. */
import { obstacleTo } from '../../backend/backend.js';
import { CPU, splitName } from '../../backend/names.js';
import { KNOWN_BACKENDS } from '../../backend/registry.js';
import { HexlingError } from '../../errors.js';
import { DECODER_BYTES } from '../../model/media/pictures.js';
import type { Model } from '../../model/model.js';
import type { Tokenizer } from '../../model/tokenizer/tokenizer.js';
import { mostPatches } from '../../model/vision/layout.js';
import { TOWERS } from '../../model/vision/projector.js';
import type { Tower } from '../../model/vision/tower.js';
import { type PlacementItem, parsePlacement } from '../../placement/notation.js';
import { samplePatches } from '../../runtime/calibration/picture.js';
import type { SlotLengths } from '../../runtime/layer-mover.js';
import { LoadedModel, type LoadOptions, sessionFor } from '../../runtime/loaded-model.js';
import { memoryNeed } from '../../runtime/memory.js';
import { isAllowed, type PlacedModel } from '../../runtime/resolve-settings.js';
import type { EngineSettings } from '../../runtime/settings.js';
import { DEFAULT_PARALLEL } from '../../runtime/slot-plan.js';
import type { EngineEvent, ModelStatus } from '../../runtime/status.js';
import { MAX_IMAGES } from '../request.js';
import type { EngineOptions, EngineStatus, Image } from '../types.js';
import { ImageEncoder } from './image-encoder.js';
import type { Measured } from './prompt-images.js';
import { CHUNK_ROWS, encodeTile } from './tower-runner.js';

/** A tower keeps nothing between runs. */
const NO_STATE: SlotLengths = { computed: () => 0, lose: () => {} };

const FLOAT_BYTES = 4;

/** The tower as a model. Its context is the rows of a usual run, which is what the profiler times. */
function asModel(model: Model, tower: Tower): PlacedModel {
  const { gguf, layers, width, outputWidth } = tower;
  const context = tower.kind === 'idefics3' ? CHUNK_ROWS : mostPatches(tower, 'low');
  // The rows that are kept and as many in use, and a tile's stream with its copies on the way to a back end and back.
  const floats = 2 * model.context * outputWidth + 3 * mostPatches(tower, 'high') * width;
  return {
    name: `the vision tower of ${model.name}`,
    family: model.family,
    task: 'embed',
    kvType: 'f16',
    gguf,
    fileBytes: gguf.fileBytes,
    width,
    vocabSize: 0,
    context,
    trainedContext: context,
    layers,
    warnings: [],
    tower,
    hostBytes: DECODER_BYTES + FLOAT_BYTES * floats,
  };
}

/** A placement's ranges count the language model's blocks. The tower goes to the back ends that read prompts, if they can run it. */
function forTower(
  tower: Tower,
  { placement, prefillPlacement, ...settings }: EngineSettings,
  base: EngineSettings,
): EngineSettings {
  const items = parsePlacement(prefillPlacement ?? base.prefillPlacement ?? placement ?? base.placement ?? 'auto');
  if (items === 'auto') return { ...settings, placement: 'auto' };
  const hasBlocks = ({ range }: PlacementItem): boolean =>
    !range || range[0] !== range[1] || typeof range[0] === 'number';
  const canRun = (name: string): boolean => {
    const known = KNOWN_BACKENDS.get(splitName(name).kind);
    return name !== CPU && isAllowed(settings, name) && !(known && obstacleTo(tower.layers[1], known));
  };
  const accelerators = items
    .filter(hasBlocks)
    .map(({ backend }) => backend)
    .filter(canRun);
  return { ...settings, placement: [...new Set(accelerators), CPU].join(',') };
}

function loadOptionsFor(tower: Tower, options: LoadOptions): LoadOptions {
  const onEvent = (event: EngineEvent): void =>
    options.onEvent?.({ ...event, message: `Vision tower: ${event.message}`, part: 'vision' });
  const settings = forTower(tower, options.settings ?? {}, options);
  const sizes = { chunk: mostPatches(tower, 'high'), slots: 1, maxOutputs: 1 };
  return { ...options, ...sizes, placement: undefined, prefillPlacement: undefined, settings, onEvent };
}

export async function towerBytes(model: Model, tower: Tower, options: LoadOptions): Promise<number> {
  const own = asModel(model, tower);
  return memoryNeed(own, await sessionFor(own, loadOptionsFor(tower, options)));
}

export class Vision {
  readonly encoder: ImageEncoder;

  private constructor(
    private readonly loaded: LoadedModel,
    private readonly tower: Tower,
    private readonly placeholder: number,
    private readonly base: EngineSettings,
    keptRows: number,
    parallel: number,
  ) {
    this.encoder = new ImageEncoder(tower, loaded.runner, { keptRows, mostHolders: parallel + 1 });
  }

  static async load(model: Model, tower: Tower, tokenizer: Tokenizer, options: EngineOptions): Promise<Vision> {
    const { placeholder } = TOWERS[tower.kind];
    const id = tokenizer.special.control.ids.get(placeholder);
    // Anybody could write it into a message otherwise.
    if (id === undefined) {
      throw new HexlingError(
        'invalid_model',
        `${model.gguf.path}: ${placeholder} is no control token; fetch or convert the model again`,
      );
    }
    const loaded = await LoadedModel.load(asModel(model, tower), NO_STATE, loadOptionsFor(tower, options));
    return new Vision(loaded, tower, id, options, model.context, options.parallel ?? DEFAULT_PARALLEL);
  }

  async measure(images: readonly Image[], cacheKey?: string): Promise<Measured> {
    if (images.length > MAX_IMAGES) {
      throw new HexlingError('invalid_request', `the prompt has ${images.length} images; send at most ${MAX_IMAGES}`);
    }
    this.loaded.controller.reviewIfDue();
    return { images: await this.encoder.measure(images, cacheKey), placeholder: this.placeholder };
  }

  /** For the language model's calibration. */
  async sampleImage(): Promise<Float32Array> {
    const { tower, loaded } = this;
    const patches = samplePatches(tower);
    const rows = new Float32Array((patches.count / tower.merge ** 2) * tower.outputWidth);
    await encodeTile(loaded.runner, patches, rows, loaded.backends.closed);
    return rows;
  }

  /** The language model's status, with the tower's share added. */
  addTo(status: EngineStatus & ModelStatus): EngineStatus {
    const [own, { running, queued }] = [this.loaded.status(), this.encoder.load];
    const busyMsOf = (name: string): number => own.backends.find((each) => each.name === name)?.busyMs ?? 0;
    const shared = status.backends.map((each) => ({ ...each, busyMs: each.busyMs + busyMsOf(each.name) }));
    return {
      ...status,
      running: status.running + running,
      queued: status.queued + queued,
      leastBytes: status.leastBytes + own.leastBytes,
      backends: [...shared, ...own.backends.filter(({ name }) => !shared.some((each) => each.name === name))],
      vision: { projectorPath: this.tower.gguf.path, placement: own.placement, ...this.encoder.counts },
    };
  }

  configure(settings: EngineSettings): Promise<void> {
    return this.loaded.controller.configure(forTower(this.tower, settings, this.base));
  }

  replan(): Promise<void> {
    return this.loaded.controller.review();
  }

  async close(): Promise<void> {
    await this.loaded.close();
    await this.encoder.close();
  }
}

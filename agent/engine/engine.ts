/** A loaded model that answers requests: checks and encodes each one, and hands it to the scheduler. */
import { BackendFault } from '../backend/fault.js';
import { HexlingError } from '../errors.js';
import { isRecurrent, shortestWindow } from '../model/layer.js';
import { type Model, openModel } from '../model/model.js';
import { requireTask } from '../model/task.js';
import { withGridRope } from '../model/vision/grid-rope.js';
import { Device } from '../runtime/device.js';
import { LoadedModel, sessionFor } from '../runtime/loaded-model.js';
import type { EngineSettings } from '../runtime/settings.js';
import { leanestPlan, planSlots, type SlotPlan } from '../runtime/slot-plan.js';
import { BaseEngine } from './base-engine.js';
import { planReply } from './chat/reply.js';
import { KvCache } from './kv-cache.js';
import { readModelSampling } from './model-sampling.js';
import { PromptEncoder } from './prompt-encoder.js';
import { checkBias, checkOptions, checkPrompt } from './request.js';
import { Scheduler } from './scheduler.js';
import { Sequence, type SequenceSetup } from './sequence.js';
import { layersToDraft, MtpRunner } from './speculation/mtp-runner.js';
import { MtpSource } from './speculation/mtp-source.js';
import { Speculator } from './speculation/speculator.js';
import { openEmbeddingEngine } from './tasks/embed.js';
import { openTranscriptionEngine } from './tasks/transcribe/engine.js';
import { TextLogprobs } from './text-logprobs.js';
import type { Completion, Engine, EngineOptions, EngineStatus, GenerationRequest, SamplingOptions } from './types.js';
import { imagesIn, PromptImages } from './vision/prompt-images.js';
import { sightOf } from './vision/sight.js';
import { Vision } from './vision/vision.js';

const DEFAULT_DRAFT_WINDOW = 1024;

/** A model without a vocabulary takes and gives ids only. */
const NO_TEXT: SequenceSetup['tokenizer'] = {
  bytesOf: () => new Uint8Array(0),
  endsTurn: () => false,
  addsSpacePrefix: false,
};

class ChatEngine extends BaseEngine {
  readonly task = 'chat';
  private readonly speculator: Speculator;
  private readonly scheduler: Scheduler;
  private readonly sampling: SamplingOptions;
  /** Those of the latest `configure` that succeeded. */
  private settings: EngineSettings;

  constructor(
    private readonly loaded: LoadedModel,
    private readonly prompts: PromptEncoder,
    private readonly cache: KvCache,
    plan: SlotPlan,
    /** Or what a request with an image is told. */
    private readonly vision: Vision | string,
    { draftWindow = DEFAULT_DRAFT_WINDOW, draftTokens, onEvent, settings = {} }: EngineOptions,
  ) {
    super();
    this.settings = settings;
    const { model, runner } = loaded;
    const block = plan.drafts && model.mtp ? new MtpRunner(model.mtp, runner) : undefined;
    const mtp = block && new MtpSource(block, draftWindow, onEvent);
    this.speculator = new Speculator({ cache, runner, maxOutputs: plan.maxOutputs, mtp, draftTokens, onEvent });
    this.scheduler = new Scheduler(runner, cache, this.speculator, plan.parallel);
    this.sampling = readModelSampling(model.gguf.metadata, (message) => onEvent?.({ type: 'model_warning', message }));
  }

  get device(): Device {
    return this.loaded.device;
  }

  override async generate(request: GenerationRequest): Promise<Completion> {
    const { model, backends, controller } = this.loaded;
    const submittedAt = performance.now();
    backends.closed.throwIfAborted();
    checkOptions(request);
    checkBias(request, model.vocabSize);
    checkPrompt(request.prompt, model.vocabSize);
    const { textLogprobs } = request;
    const sent = 'messages' in request.prompt ? request.prompt.messages : [];
    const images = imagesIn(sent);
    const measured = images.length > 0 ? await this.requireVision().measure(images, request.promptCacheKey) : undefined;
    const messages = request.truncates ? this.prompts.truncate(sent, { ...request, measured }) : sent;
    const truncatedMessages = sent.length - messages.length;
    const kept = truncatedMessages > 0 ? { ...request, prompt: { messages } } : request;
    const promptTokens = this.prompts.encode(kept.prompt, { ...request, measured });
    const scores =
      textLogprobs === undefined ? undefined : new TextLogprobs(this.prompts.requireTokenizer(), textLogprobs);
    const reply = await planReply(scores?.watch(kept) ?? kept, this.prompts);
    backends.closed.throwIfAborted();
    const sequence = new Sequence(reply.request, {
      promptTokens,
      messageEnds: this.prompts.messageEnds(promptTokens),
      images: measured && new PromptImages(messages, measured, promptTokens),
      tokenizer: this.prompts.tokenizer ?? NO_TEXT,
      context: model.context,
      sampling: this.sampling,
      reply,
      scores,
      submittedAt,
    });
    const schedule = (): void => this.scheduler.add(sequence);
    if (sequence.images) this.requireVision().encoder.encode(sequence, sequence.images, schedule);
    else schedule();
    controller.reviewIfDue();
    return {
      ...(await reply.finish(await sequence.result)),
      ...(scores && { textLogprobs: scores.all }),
      ...(truncatedMessages > 0 && { truncatedMessages }),
    };
  }

  status(): EngineStatus {
    const { loaded, cache, speculator } = this;
    const { parallel, unfinished, totals } = this.scheduler;
    const running = Math.min(parallel, unfinished.length);
    const status = {
      model: loaded.model.name,
      modelPath: loaded.model.gguf.path,
      context: loaded.model.context,
      kvType: loaded.model.kvType,
      ...loaded.status(),
      running,
      queued: unfinished.length - running,
      batching: {
        ...totals.read(),
        slots: cache.size,
        parallel,
        keptTokens: cache.keptTokens,
        speculation: speculator.mode,
        draftSources: speculator.sources,
      },
    };
    return this.tower?.addTo(status) ?? status;
  }

  async configure(settings: EngineSettings): Promise<void> {
    const { controller } = this.loaded;
    // The language model first, as only it can give way to a lower limit on memory.
    await controller.configure(settings);
    try {
      await this.tower?.configure(settings);
      this.settings = settings;
    } catch (error) {
      await controller.configure(this.settings);
      throw error;
    } finally {
      this.followSettings();
    }
  }

  async replan(): Promise<void> {
    await this.loaded.controller.review();
    await this.tower?.replan();
  }

  /** Requests that hold a slot above a lowered limit finish in it. */
  followSettings(): void {
    const { settings, usableSlots = 1, drafts } = this.loaded.controller.inForce ?? {};
    this.speculator.configure(settings?.speculation, drafts);
    this.cache.limit = usableSlots;
  }

  async close(): Promise<void> {
    await Promise.all([this.loaded.close(), this.tower?.close()]);
  }

  private get tower(): Vision | undefined {
    return typeof this.vision === 'string' ? undefined : this.vision;
  }

  private requireVision(): Vision {
    if (typeof this.vision === 'string') throw new HexlingError('invalid_request', this.vision);
    return this.vision;
  }
}

function checkCount(name: string, value: number | undefined, min: number): void {
  if (value === undefined || (Number.isSafeInteger(value) && value >= min)) return;
  throw new HexlingError('usage', `${name} must be a whole number of at least ${min}, not ${value}`);
}

/** Whether fewer slots could help: a back end has said no, as opposed to crashing or being absent. */
function isRefusal(error: unknown): boolean {
  if (!(error instanceof HexlingError)) return false;
  if (error.cause instanceof BackendFault) return error.cause.kind === 'error';
  return error.code === 'invalid_placement' || error.code === 'out_of_memory';
}

/** With as many slots as there is room for. */
async function loadChatEngine(
  model: Model,
  prompts: PromptEncoder,
  vision: Vision | string,
  options: EngineOptions & { device: Device },
): Promise<Engine> {
  const { device, prefixReuse = true } = options;
  const toDraft = model.mtp ? layersToDraft(model.mtp, model.layers) : [];
  let plan = planSlots(
    model,
    toDraft,
    await sessionFor(model, options),
    await device.memory.available(options),
    options,
  );
  const sampleImage = typeof vision === 'string' ? undefined : () => vision.sampleImage();
  const placed = { ...model, draftLayers: plan.drafts ? toDraft : [], sampleImage };
  const fewest = leanestPlan(options).slots;
  for (;;) {
    const cache = new KvCache({
      slots: plan.slots,
      recurrent: model.layers.some(isRecurrent),
      window: shortestWindow(model.layers),
      prefixReuse,
    });
    try {
      const loaded = await LoadedModel.load(placed, cache, { ...options, ...plan });
      const engine = new ChatEngine(loaded, prompts, cache, plan, vision, options);
      engine.followSettings();
      return engine;
    } catch (error) {
      if (plan.slots === fewest || !isRefusal(error)) throw error;
      const slots = Math.max(fewest, plan.slots >> 2);
      plan = { ...plan, slots, parallel: Math.min(plan.parallel, slots) };
    }
  }
}

async function openChatEngine(model: Model, given: EngineOptions): Promise<Engine> {
  // Before the weights, so that an unusable vocabulary is refused quickly.
  const prompts = new PromptEncoder(model);
  const options = { ...given, device: given.device ?? new Device(given) };
  const sight = await sightOf(model, options.device, options);
  if (!sight.tower) return loadChatEngine(model, prompts, sight.refusal, options);
  const seeing = withGridRope(model, sight.tower);
  // First, as the language model takes slots for whatever memory is left.
  const vision = await Vision.load(model, sight.tower, prompts.requireTokenizer(), options);
  return loadChatEngine(seeing, prompts, vision, options).catch(async (error: unknown) => {
    await vision.close();
    throw error;
  });
}

const OPENERS = { chat: openChatEngine, embed: openEmbeddingEngine, transcribe: openTranscriptionEngine };

export async function openEngine(options: EngineOptions): Promise<Engine> {
  checkCount('the chunk size', options.chunk, 1);
  checkCount('the number of parallel requests', options.parallel, 1);
  checkCount('the cache in megabytes', options.cacheMb, 0);
  checkCount('the length of a draft', options.draftTokens, 1);
  checkCount("the draft's window", options.draftWindow, 16);
  checkCount('the number of threads', options.threads, 1);
  // One token of prompt and one of answer.
  checkCount('the context', options.context, 2);

  const model = await openModel(options.modelPath, options);
  requireTask(model, options.task ?? model.task);
  for (const message of model.warnings) options.onEvent?.({ type: 'model_warning', message });
  return OPENERS[model.task](model, options);
}

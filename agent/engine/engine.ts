/** A loaded model that answers requests: checks and encodes each one, and hands it to the scheduler. */
import { HexlingError } from '../errors.js';
import { type Model, openModel } from '../model/model.js';
import { openScheduler } from './batching/open-scheduler.js';
import { planReply } from './chat/reply.js';
import { Generation, type GenerationSetup } from './generation.js';
import type { Pipeline } from './pipeline.js';
import { PromptEncoder } from './prompt-encoder.js';
import { checkOptions, checkPrompt } from './request.js';
import type { Scheduler } from './scheduler.js';
import type { EngineSettings, Steering } from './settings.js';
import type { Completion, Engine, EngineOptions, EngineStatus, GenerationRequest } from './types.js';

/** A model without a vocabulary takes and gives ids only. */
const NO_TEXT: GenerationSetup['tokenizer'] = {
  bytesOf: () => new Uint8Array(0),
  endsTurn: () => false,
  addsSpacePrefix: false,
};

class ModelEngine implements Engine {
  private closing?: Promise<void>;

  constructor(
    private readonly model: Model,
    private readonly prompts: PromptEncoder,
    private readonly pipeline: Pipeline,
    private readonly scheduler: Scheduler,
  ) {
    this.followSettings();
  }

  async generate(request: GenerationRequest): Promise<Completion> {
    const submittedAt = performance.now();
    checkOptions(request);
    checkPrompt(request.prompt, this.model.vocabSize);
    this.scheduler.checkRoom();
    const reply = planReply(request, this.prompts);
    const generation = new Generation(reply.request, {
      promptTokens: this.prompts.encode(request.prompt, request),
      tokenizer: this.prompts.tokenizer ?? NO_TEXT,
      context: this.model.context,
      submittedAt,
    });
    this.scheduler.add(generation);
    return reply.finish(await generation.result);
  }

  status(): EngineStatus {
    return {
      model: this.model.name,
      modelPath: this.model.gguf.path,
      context: this.model.context,
      placement: this.pipeline.placement,
      prefillPlacement: this.pipeline.prefillPlacement,
      traffic: this.pipeline.traffic,
      backends: this.pipeline.backends(),
      quarantined: this.pipeline.quarantined(),
      running: this.scheduler.running,
      queued: this.scheduler.queued,
      batching: this.scheduler.status(),
    };
  }

  get steering(): Steering {
    return this.pipeline.steering;
  }

  async configure(settings: EngineSettings): Promise<void> {
    const { pipeline, scheduler } = this;
    const { activations } = pipeline.session;
    await pipeline.configure(settings);
    if (pipeline.session.activations !== activations) scheduler.options.pool.forgetPrefixes();
    this.followSettings();
  }

  private followSettings(): void {
    const { settings, usableSlots, drafts } = this.pipeline.steering.allowance;
    this.scheduler.options.speculator.configure(settings.speculation, drafts);
    this.scheduler.limitSlots(usableSlots);
  }

  clearQuarantine(backend?: string): string[] {
    return this.pipeline.clearQuarantine(backend);
  }

  close(): Promise<void> {
    this.closing ??= Promise.all([this.scheduler.close(), this.pipeline.close()]).then(() => {});
    return this.closing;
  }
}

function checkCount(name: string, value: number | undefined, min: number): void {
  if (value === undefined || (Number.isSafeInteger(value) && value >= min)) return;
  throw new HexlingError('usage', `${name} must be a whole number of at least ${min}, not ${value}`);
}

export async function openEngine(options: EngineOptions): Promise<Engine> {
  checkCount('the chunk size', options.chunk, 1);
  checkCount('the queue limit', options.queueLimit, 0);
  checkCount('the number of parallel requests', options.parallel, 1);
  checkCount('the cache in megabytes', options.cacheMb, 0);
  checkCount('the length of a draft', options.draftTokens, 1);
  checkCount("the draft's window", options.draftWindow, 16);
  checkCount('the number of threads', options.threads, 1);
  // One token of prompt and one of answer.
  checkCount('the context', options.context, 2);

  const model = await openModel(options.modelPath, { context: options.context });
  for (const message of model.warnings) options.onEvent?.({ type: 'model_warning', message });
  // Before the weights, so that an unusable vocabulary is refused quickly.
  const prompts = new PromptEncoder(model);
  const { pipeline, scheduler } = await openScheduler(model, options);
  return new ModelEngine(model, prompts, pipeline, scheduler);
}

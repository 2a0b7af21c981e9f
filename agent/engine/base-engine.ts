/** An engine that takes no request. Each task's engine overrides its own call, so the others name the mistake. */
import { type Task, wrongTask } from '../model/task.js';
import type {
  Completion,
  EmbeddingRequest,
  Embeddings,
  Engine,
  EngineStatus,
  GenerationRequest,
  Transcript,
  TranscriptionRequest,
} from './types.js';

export abstract class BaseEngine implements Engine {
  abstract readonly task: Task;

  generate(_request: GenerationRequest): Promise<Completion> {
    return this.refuse('chat');
  }

  embed(_request: EmbeddingRequest): Promise<Embeddings> {
    return this.refuse('embed');
  }

  transcribe(_request: TranscriptionRequest): Promise<Transcript> {
    return this.refuse('transcribe');
  }

  abstract status(): EngineStatus;

  abstract close(): Promise<void>;

  private refuse(wanted: Task): Promise<never> {
    return Promise.reject(wrongTask({ name: this.status().model, task: this.task }, wanted));
  }
}

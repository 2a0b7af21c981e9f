/** What a model is for. That follows from its file, and decides which requests it takes. */
import { HexlingError } from '../errors.js';
import { familyOf } from './families/index.js';
import { isPooled } from './families/pooling.js';
import { type Metadata, readGgufMetadata } from './gguf/reader.js';

export const TASKS = ['chat', 'embed', 'transcribe'] as const;

export type Task = (typeof TASKS)[number];

/** What such a model does, after "it can". */
export const TASK_VERBS: Readonly<Record<Task, string>> = {
  chat: 'answer prompts',
  embed: 'embed texts',
  transcribe: 'transcribe speech',
};

/** Refuses a file that is no model of a known family. */
export function taskOf(metadata: Metadata): Task {
  const family = familyOf(metadata);
  if (family === 'whisper') return 'transcribe';
  return isPooled(metadata, family) ? 'embed' : 'chat';
}

export async function readTask(path: string): Promise<Task> {
  return taskOf(await readGgufMetadata(path));
}

export function requireTask(model: { name: string; task: Task }, wanted: Task): void {
  if (model.task !== wanted) throw wrongTask(model, wanted);
}

export function wrongTask({ name, task }: { name: string; task: Task }, wanted: Task): HexlingError {
  const remedy = `use a model whose task is ${wanted}`;
  return new HexlingError('invalid_request', `${name} can ${TASK_VERBS[task]}, not ${TASK_VERBS[wanted]}; ${remedy}`);
}

/** What a model is for. It follows from its file. */
export const TASKS = ['chat', 'embed', 'transcribe'] as const;

export type Task = (typeof TASKS)[number];

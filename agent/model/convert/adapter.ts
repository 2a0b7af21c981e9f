/** A LoRA adapter is a change to another model. Converted without it, that model would answer as if never tuned. */
import { readdir } from 'node:fs/promises';
import { HexlingError } from '../../errors.js';

export const isAdapterFile = (name: string): boolean => /^adapter_(config\.json|model\.(safetensors|bin))$/.test(name);

export function adapterError(subject: string): HexlingError {
  const merge = 'AutoPeftModelForCausalLM.from_pretrained(ADAPTER).merge_and_unload().save_pretrained(NEW)';
  return new HexlingError(
    'unsupported_model',
    `${subject} holds a LoRA adapter, not a whole model; merge it into its base model with Python's peft (${merge}), copy the tokenizer's files there, and convert that folder`,
  );
}

/** Beside a model's own weights, an adapter may or may not be merged already. */
export async function refuseAdapter(folder: string): Promise<void> {
  const names = await readdir(folder);
  if (!names.some(isAdapterFile)) return;
  if (!names.some((name) => name.endsWith('.safetensors') && !isAdapterFile(name))) throw adapterError(folder);
  throw new HexlingError(
    'unsupported_model',
    `${folder} holds both a model and a LoRA adapter; if the adapter is merged already, move the adapter_* files away, and otherwise merge it with peft's merge_and_unload()`,
  );
}

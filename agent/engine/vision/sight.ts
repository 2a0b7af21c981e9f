/** Whether a chat model sees, and through which tower. */
import type { HexlingError } from '../../errors.js';
import { readAppendedGguf } from '../../model/gguf/reader.js';
import type { Model } from '../../model/model.js';
import { formatBytes } from '../../model/progress.js';
import { findProjector, openTower } from '../../model/vision/projector.js';
import type { Tower } from '../../model/vision/tower.js';
import type { Device } from '../../runtime/device.js';
import { sessionFor } from '../../runtime/loaded-model.js';
import { memoryNeed, outOfMemory } from '../../runtime/memory.js';
import type { EngineOptions } from '../types.js';
import { towerBytes } from './vision.js';

/** The tower, or else what a request with an image is told. */
export type Sight = { readonly tower: Tower } | { readonly tower?: undefined; readonly refusal: string };

const TEXT_ONLY = 'send text, or use a vision model such as smolvlm-256m, with its mmproj file beside it';

/** Undefined if the model and its tower fit together now. */
async function shortage(model: Model, tower: Tower, device: Device, options: EngineOptions) {
  const ofTower = await towerBytes(model, tower, options);
  const need = ofTower + memoryNeed(model, await sessionFor(model, options));
  const free = await device.memory.available(options);
  if (need <= free) return undefined;
  const sizes = `${formatBytes(need)}, of which ${formatBytes(ofTower)} are for images, and ${formatBytes(Math.max(0, free))} is free`;
  return { cause: `${model.name} needs ${sizes}`, isForGood: need > free + device.memory.shareOf().taken };
}

/**
 * A projector that was named, or pushed with the model, is loaded or the load fails. One that only lies beside the
 * model never keeps it from answering text.
 */
export async function sightOf(model: Model, device: Device, options: EngineOptions): Promise<Sight> {
  const { gguf, name } = model;
  if (options.mmproj === false) return { refusal: `${name} was loaded for text alone; load it with its mmproj file` };
  const blind = (reason: string): Sight => {
    options.onEvent?.({ type: 'model_warning', message: `running without images: ${reason}` });
    return { refusal: `${name} runs without images: ${reason}` };
  };
  const unusable: HexlingError[] = [];
  const given = options.mmproj ?? (await readAppendedGguf(gguf));
  const projector = given ?? (await findProjector(gguf.path, (error) => unusable.push(error)));
  if (!projector)
    return unusable.length > 0 ? blind(unusable[0].message) : { refusal: `${name} takes no images; ${TEXT_ONLY}` };

  const tower = await openTower(gguf.metadata, projector);
  const short = await shortage(model, tower, device, options);
  if (!short) return { tower };
  const message = `${short.cause}; allow more memory, or use a smaller context or model`;
  if (short.isForGood && !given) return blind(message);
  throw outOfMemory(message, short.isForGood);
}

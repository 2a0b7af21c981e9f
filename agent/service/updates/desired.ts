/** Which of a model's manifests a device should follow. */
import { isInRollout } from '../../protocol/manifest.js';
import type { ModelRecord, Wish } from '../../store/model-record.js';

export interface Desired {
  readonly target: string;
  readonly wish: Wish;
  readonly model: NonNullable<Wish['model']>;
  /** Its rollout leaves this device out. */
  readonly held: boolean;
}

/** `targets` go from the weakest to the strongest. */
export function desiredOf(record: ModelRecord, targets: readonly string[], device: string): Desired | undefined {
  let firstHeld: Desired | undefined;
  for (const target of targets.toReversed()) {
    const wish = record.wishes[target];
    if (!wish?.model) continue;
    const desired = { target, wish, model: wish.model, held: !isInRollout(device, wish.model) };
    // Being left out of a group's next model must not send a device to a weaker target's.
    if (!desired.held || record.active?.target === target) return desired;
    firstHeld ??= desired;
  }
  return firstHeld;
}

/** Which of a model's manifests a device should follow. */
import { isInRollout } from '../../protocol/manifest.js';
import { parseScope } from '../../protocol/model-name.js';
import type { ModelRecord, Wish } from '../../store/model-record.js';

export interface Desired {
  /** The manifest's scope. */
  readonly target: string;
  readonly wish: Wish;
  readonly model: NonNullable<Wish['model']>;
  /** Its rollout leaves this device out. */
  readonly held: boolean;
}

/** The name that `model push --as` gave it. It stays when the next file calls itself something else. */
export function pushedName({ active, wishes }: ModelRecord): string | undefined {
  const scopes = [active?.target ?? '', ...Object.keys(wishes).filter((scope) => wishes[scope].model)];
  return scopes.map((scope) => parseScope(scope).name).find((name) => name !== undefined);
}

/** `targets` go from the weakest to the strongest. Of a target's manifests with and without `name`, the newer counts. */
export function desiredOf(
  record: ModelRecord,
  targets: readonly string[],
  device: string,
  name?: string,
): Desired | undefined {
  // At the same version the named one does, or the order of arrival would split a fleet.
  const wishes = Object.entries(record.wishes).sort(([x, a], [y, b]) => b.version - a.version || y.length - x.length);
  let firstHeld: Desired | undefined;
  for (const strongest of targets.toReversed()) {
    for (const [target, wish] of wishes) {
      const scope = parseScope(target);
      if (!wish.model || scope.target !== strongest || (scope.name ?? name) !== name) continue;
      const desired = { target, wish, model: wish.model, held: !isInRollout(device, wish.model) };
      // Being left out of a group's next model must not send a device to a weaker target's.
      if (!desired.held || record.active?.target === target) return desired;
      firstHeld ??= desired;
    }
  }
  return firstHeld;
}

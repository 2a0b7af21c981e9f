/** Judges the manifests that arrive, and records those that are signed, newer and not expired. */

import { isDeepStrictEqual } from 'node:util';
import { HexlingError } from '../../errors.js';
import { validate } from '../../protocol/fields.js';
import { claimsOf, type Manifest, manifestSchema } from '../../protocol/manifest.js';
import { isModelName, parseScope, scopeOf } from '../../protocol/model-name.js';
import type { Refusal } from '../../protocol/model-report.js';
import { problemOf } from '../../protocol/problem.js';
import type { Wish } from '../../store/model-record.js';
import { Mutex } from '../../util/mutex.js';
import type { Agent, TargetMessage } from '../agent.js';
import type { Updaters } from './updaters.js';

// A refusal may not last: the clock is corrected, or a key comes to be trusted.
const RECONSIDER_MS = 60_000;
const MOST_REFUSALS = 32;

function modelOf(manifest: Manifest): Wish['model'] {
  if (manifest.withdrawn) return undefined;
  const { name, size, sha256, source, rollout } = manifest;
  return { name, size, sha256, source, rollout };
}

/** Each message's `target` is its scope here. */
export function receiveManifests(agent: Agent, updaters: Updaters): void {
  const { clock, trust } = agent;
  const refused = new Map<string, { readonly message: TargetMessage; readonly refusal: Refusal }>();

  async function admit(message: TargetMessage): Promise<void> {
    const { body, keyId } = await trust.verify(message.payload, { kind: 'model', target: message.target });
    const manifest = validate(manifestSchema, body, 'The manifest', 'invalid_request');
    const { version, expires } = manifest;
    const model = modelOf(manifest);
    const { name } = parseScope(message.target);
    if (name !== undefined && !isModelName(name)) throw new HexlingError('invalid_request', 'The name is not valid.');
    const updater = await updaters.for(name);
    const { store } = updater;
    const known = store.record.wishes[message.target];
    // It comes again at every reconnect, also long after its expiry.
    if (known?.version === version && isDeepStrictEqual(known.model, model)) return;
    // A lost record's own version passes: that is the retained manifest, which rebuilds it.
    const highest = known ?? store.floors.get(message.target);
    // A key that is no longer trusted must not have used up the versions.
    const binds = highest && (!highest.signed_by || trust.keys.some(({ id }) => id === highest.signed_by));
    if (binds && (version < highest.version || version === known?.version)) {
      const reason = `has version ${version}, and this device has accepted ${highest.version}`;
      throw new HexlingError('invalid_request', `The manifest ${reason}. Push a higher one, or use model rollback.`);
    }
    if (Date.parse(expires) < clock.now()) {
      const remedy = "Push it again; if this device's clock is wrong, send it the command clock.";
      throw new HexlingError('expired', `The manifest expired at ${expires}. ${remedy}`);
    }
    const trial = manifest.withdrawn ? undefined : manifest.trial;
    store.record.wishes[message.target] = { version, signed_by: keyId, model, trial, tries: 0 };
    updater.model.givenName ??= name;
    await updater.loader.save();
    updater.reconsider();
  }

  async function consider(message: TargetMessage): Promise<void> {
    const { target, payload } = message;
    const earlier = refused.get(target)?.refusal;
    refused.delete(target);
    try {
      // An empty payload only clears the broker. It is not signed, so it withdraws nothing.
      if (payload.length > 0) await admit(message);
    } catch (error) {
      const refusal = { target, ...claimsOf(payload), ...problemOf(error) };
      if (refused.size >= MOST_REFUSALS) refused.delete([...refused.keys()][0]);
      refused.set(target, { message, refusal });
      if (!isDeepStrictEqual(refusal, earlier)) agent.emit({ type: 'model_refused', ...refusal });
    }
    const refusals = [...refused.values()].map(({ refusal }) => refusal);
    agent.report('model', { refused: refusals.length > 0 ? refusals : undefined });
  }

  const judging = new Mutex();
  const reconsider = (): Promise<void> =>
    judging.take(async () => {
      for (const { message } of [...refused.values()]) await consider(message);
    });
  agent.subscribe('model', (message) => judging.take(() => consider(message)));
  agent.subscribe('model/+', ({ topic, ...message }) => {
    const target = scopeOf(message.target, parseScope(topic).name);
    // Not awaited: the start may be fetching a model, and other messages must not wait for that.
    void updaters.started.then(() => judging.take(() => consider({ ...message, topic, target })));
  });
  clock.on('set', reconsider);
  const timer = setInterval(reconsider, RECONSIDER_MS).unref();
  agent.events.once('stopping', () => clearInterval(timer));
}

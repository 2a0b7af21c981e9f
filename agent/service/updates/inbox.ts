/** Judges the manifests that arrive, and records those that are signed, newer and not expired. */
import { isDeepStrictEqual } from 'node:util';
import { HexlingError } from '../../errors.js';
import { validate } from '../../protocol/fields.js';
import { type Manifest, manifestSchema } from '../../protocol/manifest.js';
import { isModelName, parseScope, scopeOf } from '../../protocol/model-name.js';
import type { Wish } from '../../store/model-record.js';
import type { Agent, TargetMessage } from '../agent.js';
import { Inbox, requireNewer, requireUnexpired } from '../inbox.js';
import type { Updaters } from './updaters.js';

function modelOf(manifest: Manifest): Wish['model'] {
  if (manifest.withdrawn) return undefined;
  const { name, size, sha256, source, rollout, mmproj } = manifest;
  return { name, size, sha256, source, rollout, ...(mmproj && { mmproj }) };
}

/** Each message's `target` is its scope here. */
export function receiveManifests(agent: Agent, updaters: Updaters): void {
  async function admit({ payload, target }: TargetMessage): Promise<void> {
    const { body, keyId } = await agent.trust.verify(payload, { kind: 'model', target });
    const manifest = validate(manifestSchema, body, 'The manifest', 'invalid_request');
    const { version } = manifest;
    const model = modelOf(manifest);
    const { name } = parseScope(target);
    if (name !== undefined && !isModelName(name)) throw new HexlingError('invalid_request', 'The name is not valid.');
    const updater = await updaters.for(name);
    const { wishes } = updater.store.record;
    const known = wishes[target];
    // It comes again at every reconnect, also long after its expiry, and after `resign` under another key.
    if (known?.version === version && isDeepStrictEqual(known.model, model)) {
      if (known.signed_by === keyId) return;
      known.signed_by = keyId;
    } else {
      requireNewer(agent, 'model', version, known, updater.store.floors.get(target));
      requireUnexpired(agent, 'model', manifest.expires);
      const extras = manifest.withdrawn ? { undo: manifest.undo } : { trial: manifest.trial };
      wishes[target] = { version, signed_by: keyId, model, ...extras, tries: 0 };
      updater.model.givenName ??= name;
    }
    await updater.loader.save();
    updater.reconsider();
  }

  const inbox = new Inbox(agent, 'model', admit);
  agent.subscribe('model', (message) => inbox.receive(message), { staged: true });
  const receiveNamed = (message: TargetMessage): void => {
    const target = scopeOf(message.target, parseScope(message.topic).name);
    // Not awaited: the start may be fetching a model, and other messages must not wait for that.
    void updaters.started.then(() => inbox.receive({ ...message, target }));
  };
  agent.subscribe('model/+', receiveNamed, { staged: true });

  // Some brokers give that wildcard nothing that they retain.
  agent.link.on('online', async () => {
    await updaters.started;
    const names = agent.models.all.flatMap(({ givenName }) => givenName ?? []);
    await agent.link.fetchRetained(names.flatMap((name) => agent.targets.map((target) => scopeOf(target, name))));
  });
}

// A device on the real engine whose `opencl` and `htp` are real plugin processes that give the CPU's exact results.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { openEngine } from '../../agent/engine/engine.js';
import type { EngineOptions } from '../../agent/engine/types.js';
import type { useFleet } from './agent.js';
import { scratchFolder } from './cli.js';
import { FAULTY_FOLDER, faultyEnvironment } from './faulty-plugin.js';
import { until } from './observer.js';
import { tinyModel, updateScene } from './updates.js';

export const ON_CPU = 'cpu:embed,cpu:0-5,cpu:head';

export async function policyScene(fleet: ReturnType<typeof useFleet>) {
  const scene = await updateScene(fleet);
  const { observer, device, root, reported } = scene;
  const folder = scratchFolder();
  for (const [kind, unit] of Object.entries({ opencl: 'gpu', htp: 'npu' })) {
    const script = `#!/bin/sh\nFAULTY_UNIT=${unit} exec "${FAULTY_FOLDER}/hexling-faulty" "$@"\n`;
    writeFileSync(join(folder, `hexling-${kind}`), script, { mode: 0o755 });
  }
  // The variable says that there is an NPU.
  const plugins = { folders: [folder], env: { ...faultyEnvironment(), HEXLING_HTP_EMULATOR: '1' } };
  const model = (await tinyModel(1, { blocks: 6, type: 'Q8_0' })).path;
  /** The options of each engine that was opened. */
  const opened: EngineOptions[] = [];
  const open = (options: EngineOptions) => {
    opened.push(options);
    return openEngine(options);
  };

  const send = (body: unknown, target = device) => observer.publish(`${target}/policy`, body, { retain: true });
  /** Waits until the latest `reported.policy` matches. */
  const policy = (matches: (policy: ReturnType<typeof reported>) => unknown) =>
    until(() => reported()?.policy && matches(reported().policy) && reported().policy);
  return {
    ...scene,
    all: `${root}/groups/all`,
    opened,
    start: (config: Record<string, unknown> = {}) =>
      scene.start({ model, policy: { require_signed: false }, ...config }, open, plugins),
    send,
    policy,
    async apply(body: { version: number } & Record<string, unknown>, target = device) {
      await send(body, target);
      return policy(({ accepted }) => accepted?.[target]?.version === body.version);
    },
    /** Sends a policy, and gives the refusal that follows. */
    async refuse(body: unknown, target = device) {
      const latest = (each = reported()?.policy) =>
        each?.refused?.find((refusal: { target: string }) => refusal.target === target);
      const before = latest()?.digest;
      await send(body, target);
      return latest(await policy((each) => latest(each) && latest(each).digest !== before));
    },
    placed: (placement: string) => until(() => reported()?.placement === placement),
    events: (prefix: string) => observer.on(`${device}/events`).filter(({ type }) => type.startsWith(prefix)),
    /** Starts a long answer that is the same whatever its id. */
    async begin(id: string, maxTokens = 60) {
      await observer.publish(`${device}/prompt`, {
        id,
        prompt: 'Count.',
        max_tokens: maxTokens,
        temperature: 1,
        seed: 5,
      });
      await observer.next(`${device}/response/${id}`);
    },
  };
}

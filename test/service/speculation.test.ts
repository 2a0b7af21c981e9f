import { describe, expect, it } from 'vitest';
import { useFleet } from '../support/agent.js';
import { testEngine } from '../support/engines.js';
import { MOSQUITTO } from '../support/mosquitto.js';
import { predictableModel } from '../support/predictable-model.js';

describe.skipIf(!MOSQUITTO)('an agent that speculates', () => {
  const fleet = useFleet();

  it('passes its configuration to the engine, and publishes what was drafted and reused', async () => {
    const { start, observer, device } = await fleet();
    const options = { speculation: 'mtp', draftTokens: 3, draftWindow: 64, parallel: 2, cacheMb: 9 } as const;
    const engine = await testEngine(await predictableModel({ family: 'qwen35', type: 'Q8_0', mtp: true }), options);
    const settings = { speculation: 'MTP', draft_tokens: '3', draft_window: 64, parallel: 2, cache_mb: 9 };
    let given: unknown;
    const openEngine = async (each) => {
      given = each;
      return engine;
    };
    await start({ openEngine, config: { ...settings, telemetry: { interval_seconds: 0.05 } } });
    expect(given).toMatchObject({ ...options, prefixReuse: true });

    const prompt = { prompt: '0123456789'.repeat(5), max_tokens: 9, temperature: 0 };
    for (const id of ['a', 'b']) await observer.publish(`${device}/prompt`, JSON.stringify({ id, ...prompt }));
    const figures = await observer.next(`${device}/telemetry`, (body) => body.answered === 2);
    expect(figures).toMatchObject({ speculation: { mode: 'mtp', committed: 18 }, cache: { parallel: 2 } });
    expect(figures.speculation.accepted).toBe(figures.speculation.drafted);
    expect(Math.min(figures.speculation.accepted, figures.cache.reused_tokens, figures.committed_tps)).toBeGreaterThan(
      0,
    );
  });
});

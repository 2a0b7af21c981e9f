/** The one way in which rows reach a back end: under the limits, and counted. */
import type { RunOutput, RunRequest } from '../../backend/backend.js';
import { stepBytes } from '../../backend/plugin/deadline.js';
import { isStateful } from '../../model/layer.js';
import type { Layer } from '../../model/ops.js';
import { compilesRegions, type RunningBackend } from '../backend-pool.js';
import type { Rows } from '../rows.js';
import type { Pacer } from './pacer.js';
import type { Usage } from './usage.js';

export interface Meters {
  readonly pacer: Pacer;
  readonly usage: Usage;
}

/** A last layer without state is skipped when no row is asked for. */
export function bytesRead(layers: readonly Layer[], rows: Rows): number {
  const skipsLast = rows.outputs.length === 0 && !isStateful(layers[layers.length - 1]);
  return stepBytes(skipsLast ? layers.slice(0, -1) : layers, rows);
}

/** `layers` are those of the request. `tokensPerByte` spreads the tokens that a step generates over its runs. */
export function runMetered(
  { pacer, usage }: Meters,
  on: RunningBackend,
  layers: readonly Layer[],
  request: RunRequest,
  tokensPerByte = 0,
): Promise<RunOutput & { ms: number }> {
  const bytes = bytesRead(layers, request);
  return pacer.run({ bytes, tokens: bytes * tokensPerByte }, compilesRegions(on), async (bytesPerSecond) => {
    const startedAt = performance.now();
    const { counters, ...result } = await on.backend.run({ ...request, bytesPerSecond });
    const ms = performance.now() - startedAt;
    on.counters = counters;
    on.busyMs += ms;
    usage.countBytes(bytes);
    return { ...result, ms };
  });
}

/** What a route is given, and how it has the device answer. */
import type { AnyDone } from '../../protocol/messages.js';
import { errorOf } from '../../protocol/problem.js';
import type { Agent } from '../agent.js';
import type { Asked } from '../tasks/question.js';
import type { Listeners } from '../tasks/run.js';
import type { Bodies, Call } from './bodies.js';
import type { RecentItems } from './responses/recent-items.js';

export interface RouteCall extends Call {
  readonly agent: Agent;
  readonly bodies: Bodies;
  readonly recentItems: RecentItems;
  /** Aborts when the caller hangs up. */
  readonly gone: AbortSignal;
}

/** Through the device's queue. `Done` is that of the question's task. */
export async function answerCall<Done extends AnyDone>(
  { agent, request, gone }: RouteCall,
  id: string,
  asked: Asked,
  listeners: Listeners = {},
): Promise<Done> {
  const caller = { connection: `connection ${request.socket.remotePort}`, signal: gone, ...listeners };
  const final = await agent.prompts.answerDirectly(id, asked, caller);
  if (final.type === 'error') throw errorOf(final);
  gone.throwIfAborted();
  return final as Done;
}

/** The stream begins with its first event, so that a refusal before that still has a status. */
export function sendEvent({ response }: Call, event: object, name?: string): void {
  if (!response.headersSent)
    response.writeHead(200, { 'content-type': 'text/event-stream', 'cache-control': 'no-cache' });
  response.write(`${name ? `event: ${name}\n` : ''}data: ${JSON.stringify(event)}\n\n`);
}

/** Serves OpenAI's chat API on loopback, if a port is configured. */
import type { Agent, Hooks } from '../agent.js';

export async function serveChatApi(agent: Agent): Promise<Hooks> {
  const { port } = agent.config.http;
  if (port === undefined) return {};
  const { listen } = await import('./server.js');
  return { stop: await listen(agent, port) };
}

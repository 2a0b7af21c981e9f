// An agent with its HTTP endpoint on a free port, and OpenAI's client pointed at it.
import OpenAI from 'openai';
import { type TestAgentOptions, testAgent } from './agent.js';

export async function serveHttp({ config, ...options }: TestAgentOptions = {}) {
  const started = await testAgent({ ...options, config: { mqtt: { embedded_port: 0 }, http: { port: 0 }, ...config } });
  const baseURL = started.logs.map((line) => JSON.parse(line)).find(({ msg }) => msg === 'Serving the chat API').url;
  const openai = new OpenAI({ baseURL, apiKey: 'secret', maxRetries: 0 });
  return { ...started, baseURL, openai, chat: openai.chat.completions };
}

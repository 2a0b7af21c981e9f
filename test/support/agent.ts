// Agents and observers for one test, stopped when it ends. Each test's topic root is its own, so they share a broker.
import { randomBytes } from 'node:crypto';
import { pino } from 'pino';
import { afterAll, beforeAll, onTestFinished } from 'vitest';
import { HexlingClient } from '../../agent/operator/client/client.js';
import type { Agent } from '../../agent/service/agent.js';
import { loadConfig } from '../../agent/service/config/load.js';
import { type StartOptions, startAgent } from '../../agent/service/start.js';
import { scratchFolder } from './cli.js';
import { LinkProxy } from './link-proxy.js';
import { Mosquitto } from './mosquitto.js';
import { Observer, until } from './observer.js';
import { ScriptedEngine } from './scripted-engine.js';

export interface TestAgentOptions {
  /** As in the configuration file. */
  config?: Record<string, unknown>;
  /** Runs before the models are loaded. */
  prepare?: (agent: Agent) => void;
  /** In place of `engine`, for several models. */
  openEngine?: StartOptions['openEngine'];
  engine?: ScriptedEngine;
  /** False: do not wait for the broker. */
  online?: boolean;
}

/** An agent in this process, on a scripted engine. */
export async function testAgent({ config = {}, prepare, online = true, ...options }: TestAgentOptions) {
  const { engine = new ScriptedEngine() } = options;
  const logs: string[] = [];
  const mqtt = { reconnect_max_seconds: 0.05, ...(config.mqtt as object) };
  const flags = { device_id: 'd1', state_dir: scratchFolder(), sysfs_root: scratchFolder(), ...config, mqtt };
  const { agent, loadModels } = await startAgent(await loadConfig({ flags, env: {} }), {
    log: pino({ level: 'debug' }, { write: (line) => logs.push(line) }),
    openEngine: options.openEngine ?? (async () => engine),
    resolveModel: async (spec) => spec,
  });
  onTestFinished(async () => void (await agent.stop({ drainMs: 0 })));
  prepare?.(agent);
  await loadModels();
  if (online) await until(() => agent.link.online);
  return { agent, engine, logs };
}

export async function testObserver(...args: Parameters<typeof Observer.connect>): Promise<Observer> {
  const observer = await Observer.connect(...args);
  onTestFinished(() => observer.close());
  return observer;
}

export async function testClient(...args: Parameters<typeof HexlingClient.connect>): Promise<HexlingClient> {
  const client = await HexlingClient.connect({ reconnectMaxSeconds: 0.05, ...args[0] });
  onTestFinished(() => client.close());
  return client;
}

export async function testBroker(settings?: string[]): Promise<Mosquitto> {
  const broker = await Mosquitto.start(settings);
  onTestFinished(() => broker.stop());
  return broker;
}

export async function testProxy(port: number): Promise<LinkProxy> {
  const proxy = await LinkProxy.start(port);
  onTestFinished(() => proxy.stop());
  return proxy;
}

/** Call in a `describe`. The function that it returns gives a test a fresh topic root, watched by an observer. */
export function useFleet(settings?: string[]) {
  let broker: Mosquitto;
  beforeAll(async () => {
    broker = await Mosquitto.start(settings);
  });
  afterAll(() => broker.stop());
  return async () => {
    const root = `t${randomBytes(4).toString('hex')}`;
    const observer = await testObserver(broker.url, { protocolVersion: 5 }, `${root}/#`);
    const start = (options: TestAgentOptions = {}) =>
      testAgent({ ...options, config: { broker: broker.url, topic_root: root, ...options.config } });
    return { broker, root, observer, start, device: `${root}/devices/d1` };
  };
}

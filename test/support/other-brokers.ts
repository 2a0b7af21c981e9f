// Debian's NATS and RabbitMQ, each with its MQTT listener on a free port of loopback.
import { spawn } from 'node:child_process';
import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { scratchFolder } from './cli.js';
import { freePort } from './mosquitto.js';
import { until } from './observer.js';
import { available, tool } from './requirements.js';

export const NATS = tool('nats-server', 'apt install nats-server');
// The command of that name would switch to the packaged service's user and folders.
const RABBIT_SCRIPT = '/usr/lib/rabbitmq/bin/rabbitmq-server';
export const RABBITMQ = available(existsSync(RABBIT_SCRIPT), 'RabbitMQ', 'apt install rabbitmq-server');

async function run(program: string, args: string[], ready: RegExp, env = {}) {
  const child = spawn(program, args, { env: { ...process.env, ...env }, detached: true });
  onTestFinished(() => void process.kill(-(child.pid as number), 'SIGKILL'));
  let log = '';
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (text) => (log += text));
  await until(() => ready.test(log) || child.exitCode !== null);
  if (child.exitCode !== null) throw new Error(`${program} did not start: ${log}`);
}

export async function startNats(): Promise<string> {
  const [folder, port] = [scratchFolder(), await freePort()];
  const settings = `server_name: test\nlisten: "127.0.0.1:-1"\njetstream { store_dir: "${folder}" }\nmqtt { listen: "127.0.0.1:${port}" }\n`;
  writeFileSync(join(folder, 'nats.conf'), settings);
  await run(NATS as string, ['-c', join(folder, 'nats.conf')], /Server is ready/);
  return `mqtt://127.0.0.1:${port}`;
}

export async function startRabbitMq(): Promise<string> {
  const [folder, port, epmdPort] = [scratchFolder(), await freePort(), `${await freePort()}`];
  writeFileSync(join(folder, 'rabbitmq.conf'), `listeners.tcp = none\nmqtt.listeners.tcp.1 = 127.0.0.1:${port}\n`);
  writeFileSync(join(folder, 'plugins'), '[rabbitmq_mqtt].');
  // Erlang's port mapper would otherwise outlive the test.
  await run('epmd', ['-d', '-address', '127.0.0.1', '-port', epmdPort], /epmd running/);
  await run(RABBIT_SCRIPT, [], /completed with \d+ plugins/, {
    HOME: folder,
    ERL_EPMD_PORT: epmdPort,
    RABBITMQ_NODENAME: 'test@localhost',
    RABBITMQ_DIST_PORT: `${await freePort()}`,
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: '+S 1:1 +sbwt none -kernel inet_dist_use_interface {127,0,0,1}',
    RABBITMQ_CONFIG_FILE: join(folder, 'rabbitmq.conf'),
    RABBITMQ_ENABLED_PLUGINS_FILE: join(folder, 'plugins'),
    RABBITMQ_MNESIA_BASE: folder,
    RABBITMQ_LOG_BASE: folder,
  });
  return `mqtt://127.0.0.1:${port}`;
}

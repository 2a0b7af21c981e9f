/** The options with which a command reaches a broker, and names a device or a group on it. */
import { type Command, Option } from 'commander';
import type { ConnectOptions } from '../operator/client/connect.js';
import { optionWithVariable } from './options.js';

export interface BrokerFlags {
  readonly config?: string;
  readonly broker?: string;
  readonly topicRoot?: string;
  readonly username?: string;
  readonly passwordFile?: string;
  readonly caFile?: string;
  readonly certFile?: string;
  readonly keyFile?: string;
  readonly clientId?: string;
}

export interface TargetFlags {
  readonly device?: string;
  readonly group?: string;
}

/** Their variables are read with the configuration. */
export function addBrokerOptions(command: Command): Command {
  return command
    .addOption(optionWithVariable('--config <file>', 'a configuration file, JSON or YAML'))
    .option('--broker <url>', 'mqtt://, mqtts://, ws:// or wss://')
    .option('--topic-root <topic>', 'the start of every topic (default: hexling)')
    .option('--username <name>', 'the user on the broker')
    .option('--password-file <file>', "a file that holds the user's password")
    .option('--ca-file <file>', "the authority that signed the broker's certificate")
    .option('--cert-file <file>', 'a client certificate')
    .option('--key-file <file>', "the client certificate's key")
    .option('--client-id <id>', 'for a broker whose rules fix it');
}

export function addTargetOptions(command: Command): Command {
  return command
    .addOption(new Option('--device <id>', 'one device').conflicts('group'))
    .option('--group <name>', 'a group of devices (default: all)');
}

/** The flags in the shape of the configuration file. */
export function brokerLayer(flags: BrokerFlags): Record<string, unknown> {
  const { broker, topicRoot, username, passwordFile, caFile, certFile, keyFile } = flags;
  const files = { password_file: passwordFile, ca_file: caFile, cert_file: certFile, key_file: keyFile };
  const mqtt = { username, client_id: flags.clientId, ...files };
  return { broker, topic_root: topicRoot, mqtt };
}

/** For `HexlingClient.connect` and `connectLink`. */
export async function connectOptionsFrom(flags: BrokerFlags): Promise<ConnectOptions> {
  const { loadConfig } = await import('../service/config/load.js');
  const { broker, topic_root, mqtt } = await loadConfig({ file: flags.config, flags: brokerLayer(flags) });
  return {
    broker: broker ?? (mqtt.embedded_port === undefined ? undefined : `mqtt://127.0.0.1:${mqtt.embedded_port}`),
    topicRoot: topic_root,
    protocol: mqtt.protocol,
    username: mqtt.username,
    password: mqtt.password,
    passwordFile: mqtt.password_file,
    caFile: mqtt.ca_file,
    certFile: mqtt.cert_file,
    keyFile: mqtt.key_file,
    // Never the file's: that is the device's own, and sharing it would push the device off the broker.
    clientId: flags.clientId,
    alpn: mqtt.alpn,
    escapeDots: mqtt.escape_dots,
    keepaliveSeconds: mqtt.keepalive_seconds,
    reconnectMaxSeconds: mqtt.reconnect_max_seconds,
  };
}

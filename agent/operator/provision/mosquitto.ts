/**
 * The broker's files. A `pattern` holds for every user of a listener, and a `deny` takes both reading and writing away.
 * Applications write the topics that boards read, so they need a listener of their own.
 */
import { posix } from 'node:path';
import type { Account } from './accounts.js';
import type { Certificates } from './certificates.js';
import type { Files } from './files.js';
import type { Fleet } from './fleet-file.js';

const REQUESTS = ['prompt', 'embed', 'transcribe'];
const SIGNED = ['policy', 'model/#', 'trust', 'config', 'agent', 'rollout'];
const STATE = ['status', 'reported', 'telemetry'];
const GENERATED = '# Written by `hexling provision`, which replaces it. See docs/provisioning.md.';

const text = (...lines: (string | string[])[]): string => `${lines.flat().join('\n')}\n`;

function rulesUnder(root: string): (rule: string, ...topics: (string | string[])[]) => string[] {
  return (rule, ...topics) => topics.flat().map((topic) => `${rule} ${root}/${topic}`);
}

const under = (prefix: string, levels: readonly string[]): string[] => levels.map((level) => `${prefix}/${level}`);
const requestsOf = (targets: string): string[] => REQUESTS.map((request) => `${targets}/${request}/#`);

function fleetRules(root: string, operators: readonly Account[]): string {
  const rules = rulesUnder(root);
  const operator = ({ name }: Account): string[] => [
    '',
    '# An operator steers and watches boards, and reads no prompt. It writes their state only to retire one.',
    `user ${name}`,
    ...rules('topic readwrite', under('+/+', SIGNED), under('devices/+', STATE)),
    ...rules('topic write', '+/+/command', 'devices/+/chunk'),
    ...rules('topic read', 'devices/+/events', 'devices/+/fetch', `replies/${name}/#`),
    ...rules('topic deny', requestsOf('+/+'), under('+/+', ['offer', 'handover', 'response/+'])),
  ];
  return text(
    GENERATED,
    '# Every board. %u is its user name, which is its device id.',
    rules('pattern read', 'devices/%u/#', 'groups/+/+', 'groups/+/model/+', requestsOf('groups/+')),
    rules('pattern write', under('devices/%u', [...STATE, 'events', 'fetch', 'probe/+', 'response/+'])),
    rules('pattern write', 'groups/+/response/+', 'replies/#'),
    '# A busy board gives requests to idle ones.',
    rules('pattern write', 'groups/+/offer', 'devices/+/handover'),
    ...operators.map(operator),
  );
}

function applicationRules(root: string): string {
  const rules = rulesUnder(root);
  return text(
    GENERATED,
    '# Every application sends requests, and reads only its own answers.',
    rules('pattern write', requestsOf('+/+'), '+/+/cancel', 'devices/+/upload'),
    rules('pattern read', 'replies/%u/#'),
  );
}

/** A fleet that is tried out on one machine is not opened to the network. */
function bindAddress(host: string): string {
  if (host === 'localhost') return ' 127.0.0.1';
  return /^127(\.\d+){3}$|^\[::1\]$/.test(host) ? ` ${host.replace(/[[\]]/g, '')}` : '';
}

function configuration({ host, port, applicationPort, mosquittoDir }: Fleet): string {
  const path = (name: string): string => posix.join(mosquittoDir, name);
  const listener = (number: number, name: string): string[] => [
    `listener ${number}${bindAddress(host)}`,
    `certfile ${path('hexling.pem')}`,
    `keyfile ${path('hexling.key')}`,
    'allow_anonymous false',
    `password_file ${path(`hexling-${name}.passwords`)}`,
    `acl_file ${path(`hexling-${name}.acl`)}`,
  ];
  return text(
    GENERATED,
    'per_listener_settings true',
    '# Retained messages are what the fleet should run, and what a rollout goes back to.',
    'persistence true',
    'autosave_interval 60',
    'set_tcp_nodelay true',
    ['', '# Boards and operators', ...listener(port, 'fleet')],
    ['', '# Applications', ...listener(applicationPort, 'applications')],
  );
}

export function brokerFiles(fleet: Fleet, accounts: readonly Account[], { certificate, key }: Certificates): Files {
  const having = (...roles: Account['role'][]): Account[] => accounts.filter(({ role }) => roles.includes(role));
  const passwords = (members: Account[]): string =>
    text(
      GENERATED,
      members.map(({ name, hash }) => `${name}:${hash}`),
    );
  return {
    'hexling.key': key,
    'hexling.pem': certificate,
    'hexling-fleet.acl': fleetRules(fleet.topicRoot, having('operator')),
    'hexling-fleet.passwords': passwords(having('board', 'operator')),
    'hexling-applications.acl': applicationRules(fleet.topicRoot),
    'hexling-applications.passwords': passwords(having('application')),
    'hexling.conf': configuration(fleet),
  };
}

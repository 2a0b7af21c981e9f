/** Topic names, and the rules that keep a sender's text from choosing where the agent publishes. */
import type { z } from 'zod';
import { HexlingError } from '../errors.js';
import { quoted, textField } from './fields.js';

export const DEFAULT_ROOT = 'hexling';
export const EVERY_DEVICE = 'all';

// What the strictest cloud brokers take.
const MOST_LEVELS = 8;
export const MOST_TOPIC_BYTES = 256;

const NAME = /^(?!\.+$)[\p{L}\p{M}\p{N}_.:@=~-]+$/u;
// A broker drops the connection over a wildcard, a control character or a noncharacter in a topic.
const LEVEL = /^[^+#\p{C}]+$/u;

/** Whether `text` can be an id, a device or a group: one topic level, and one folder name. */
function isName(text: string, mostBytes = 128): boolean {
  return Buffer.byteLength(text) <= mostBytes && NAME.test(text);
}

export function nameField(mostBytes = 128): z.ZodString {
  return textField().refine((text) => isName(text, mostBytes), `must be 1 to ${mostBytes} letters, digits or _.:@=~-`);
}

/** Short enough to leave room for an id in a topic. */
export const targetName = textField().trim().pipe(nameField(64));

export function isPlainTopic(topic: string, mostLevels = MOST_LEVELS): boolean {
  const levels = topic.split('/');
  const fits = Buffer.byteLength(topic) <= MOST_TOPIC_BYTES && levels.length <= mostLevels;
  return fits && !topic.startsWith('$') && levels.every((level) => LEVEL.test(level) && !/^\.+$/.test(level));
}

export type Target = { readonly device: string } | { readonly group: string };

export function targetTopic(root: string, target: Target): string {
  return 'device' in target ? `${root}/devices/${target.device}` : `${root}/groups/${target.group}`;
}

export function describeTarget(target: Target): string {
  return 'device' in target ? `device ${target.device}` : `group ${target.group}`;
}

/** Throws unless a sender may have an answer published on `topic`. */
export function checkReplyTopic(topic: string, root: string, allowedPrefixes: readonly string[]): void {
  const prefixes = [`${root}/replies`, ...allowedPrefixes].map((prefix) => `${prefix}/`);
  const refuse = (reason: string): never => {
    throw new HexlingError('invalid_request', `The reply topic ${quoted(topic)} ${reason}.`);
  };
  // No configured prefix, however wide, opens the topics that control devices.
  const controlsDevices = topic.startsWith(`${root}/devices/`) || topic.startsWith(`${root}/groups/`);
  if (controlsDevices || !prefixes.some((prefix) => topic.startsWith(prefix))) {
    refuse(`is not allowed. Use one under ${prefixes.join(' or ')}`);
  }
  if (!isPlainTopic(topic)) {
    refuse(`must have at most ${MOST_LEVELS} levels and ${MOST_TOPIC_BYTES} bytes, with no wildcard or empty level`);
  }
}

export function matchesFilter(filter: string, topic: string): boolean {
  const wanted = filter.split('/');
  const levels = topic.split('/');
  const open = wanted.at(-1) === '#';
  if (open) wanted.pop();
  const lengthFits = open ? levels.length >= wanted.length : levels.length === wanted.length;
  return lengthFits && wanted.every((level, index) => level === '+' || level === levels[index]);
}

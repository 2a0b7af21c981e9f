/** The operator's side of a command: signs it, sends it, and gathers each device's answer. */
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { HexlingError } from '../errors.js';
import type { CommandName } from '../protocol/command-names.js';
import { type CommandAnswer, type CommandArguments, commandAnswerSchema, commandSchema } from '../protocol/commands.js';
import { validate } from '../protocol/fields.js';
import { readMessage } from '../protocol/payload.js';
import type { Key } from '../protocol/signing/keys.js';
import { sign } from '../protocol/signing/signed.js';
import { type Target, targetTopic } from '../protocol/topics.js';
import type { ClientLink } from './client/connect.js';

export interface Order {
  readonly name: CommandName;
  readonly args?: CommandArguments;
  readonly key: Key;
  /** Without one, it is sent to each of `devices` by itself. */
  readonly target?: Target;
  /** Whose answers to wait for. Others that answer are waited for too. */
  readonly devices: readonly string[];
  /** Also when the command expires: it must not run after we have said that it did not. */
  readonly timeoutMs: number;
}

export interface Outcome {
  readonly device: string;
  readonly result?: unknown;
  readonly error?: { readonly code: string; readonly message: string };
}

const POLL_MS = 50;
const MOST_CHALLENGES = 2;
/** For devices that we did not know of. */
const STRAGGLERS_MS = 2000;

function outcomeOf(device: string, heard: readonly CommandAnswer[]): Outcome | undefined {
  const final = heard.find(({ type }) => type === 'result') ?? heard.find(({ type }) => type === 'error');
  if (final?.type === 'error') return { device, error: { code: final.code, message: final.message } };
  if (final?.type !== 'result') return undefined;
  if (final.parts === undefined) return { device, result: final.result };
  const parts = new Map(heard.flatMap((each) => (each.type === 'part' ? [[each.index, each.text] as const] : [])));
  if (parts.size < final.parts) return undefined;
  try {
    return { device, result: JSON.parse(Array.from({ length: final.parts }, (_, index) => parts.get(index)).join('')) };
  } catch {
    return { device, error: { code: 'internal', message: 'The result is damaged. Send the command again.' } };
  }
}

export async function sendCommand({ link, root, replyTopic }: ClientLink, order: Order): Promise<Outcome[]> {
  const { name, args, key, timeoutMs } = order;
  const id = randomUUID();
  const began = performance.now();
  const expires = new Date(Date.now() + timeoutMs).toISOString();
  const heard = new Map<string, CommandAnswer[]>(order.devices.map((device) => [device, []]));
  const challenges = new Map<string, number>();
  const isMeant = (device: string): boolean =>
    order.target && 'device' in order.target ? device === order.target.device : order.devices.includes(device);

  async function publish(to: Target, challenge?: string): Promise<boolean> {
    const body = {
      id,
      name,
      args,
      issued: new Date().toISOString(),
      expires,
      challenge,
      reply_to: `${replyTopic}/${id}`,
    };
    const target = targetTopic(root, to);
    const payload = await sign(validate(commandSchema, body, 'The command', 'usage'), { kind: 'command', target }, key);
    const expirySeconds = Math.ceil(timeoutMs / 1000);
    const sent = link.publish({ topic: `${target}/command`, payload, expirySeconds });
    return (await Promise.race([sent, sleep(timeoutMs, 'dropped', { ref: false })])) === 'sent';
  }

  const subscription = link.subscribe(`${replyTopic}/${id}`, ({ payload }) => {
    const answer = readMessage(commandAnswerSchema, payload);
    if (answer?.id !== id) return;
    const { device } = answer;
    const answers = heard.get(device) ?? [];
    heard.set(device, answers);
    const asked = challenges.get(device) ?? 0;
    // Answers are not signed, so a challenge never gets a command signed for a device outside the target.
    if (answer.type === 'error' && answer.challenge && asked < MOST_CHALLENGES && isMeant(device)) {
      challenges.set(device, asked + 1);
      void publish({ device }, answer.challenge);
    } else answers.push(answer);
  });
  try {
    await subscription.made;
    const targets = order.target ? [order.target] : order.devices.map((device) => ({ device }));
    if ((await Promise.all(targets.map((target) => publish(target)))).includes(false)) {
      throw new HexlingError('broker_failed', 'The broker did not take the command. Check its access rules.');
    }
    const leastMs = order.devices.length > 0 ? 0 : STRAGGLERS_MS;
    const isComplete = (): boolean => [...heard].every(([device, answers]) => outcomeOf(device, answers));
    for (let waited = 0; waited < timeoutMs && !link.signal.aborted; waited = performance.now() - began) {
      if (waited >= leastMs && isComplete()) break;
      await sleep(POLL_MS);
    }
  } finally {
    void subscription.end();
  }
  return [...heard].map(([device, answers]) => {
    const what = answers.length > 0 ? 'took the command and has not finished' : 'did not answer';
    const message = `The device ${what} within ${timeoutMs / 1000} s. Check that it is online, or raise --timeout.`;
    return outcomeOf(device, answers) ?? { device, error: { code: 'timeout', message } };
  });
}

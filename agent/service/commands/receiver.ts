/** Signed maintenance commands: each runs at most once, and only while it is fresh. */
import { setTimeout as sleep } from 'node:timers/promises';
import { HexlingError, messageOf } from '../../errors.js';
import { addressSchema, type CommandAnswer, type CommandMessage, commandSchema } from '../../protocol/commands.js';
import { validate } from '../../protocol/fields.js';
import { readUnverified } from '../../protocol/signing/signed.js';
import { checkReplyTopic } from '../../protocol/topics.js';
import { atMost } from '../../util/at-most.js';
import type { Agent, TargetMessage } from '../agent.js';
import type { Route } from '../prompts/address.js';
import { Responder } from '../prompts/responder.js';
import { RESTART_STATUS } from '../releases/contract.js';
import { commandActions } from './actions.js';
import { Ledger } from './ledger.js';

const ROLL_CALL_MS = 1000;
const SKEW_MS = 300_000;
const LAST_ANSWER_MS = 3000;

export async function runCommands(agent: Agent): Promise<void> {
  const { config, link, clock, deviceId: device } = agent;
  const ledger = new Ledger(agent.folder);
  const loss = await ledger.load();
  if (loss) agent.emit({ type: 'command_record_lost', message: loss }, 'error');
  const responder = new Responder(link, device);
  const actions = commandActions(agent, ledger);
  const send = (route: Route, answer: CommandAnswer): Promise<unknown> =>
    link.publish({ topic: route.topic, payload: JSON.stringify(answer) });

  function routeOf(target: string, { id, reply_to }: Pick<CommandMessage, 'id' | 'reply_to'>): Route {
    if (reply_to !== undefined) checkReplyTopic(reply_to, config.topic_root, config.mqtt.reply_prefixes);
    return { topic: reply_to ?? `${target}/response/${id}` };
  }

  /** Undefined for one that has run already: QoS 1 repeats messages. */
  async function admit(message: TargetMessage): Promise<CommandMessage | undefined> {
    const { body, keyId } = await agent.trust.verify(message.payload, { kind: 'command', target: message.target });
    const command = validate(commandSchema, body, 'The command', 'invalid_request');
    const { id, name } = command;
    routeOf(message.target, command);
    if (ledger.has(id)) return undefined;
    const issued = Date.parse(command.issued);
    const isProven = clock.vouch(issued, command.challenge);
    const now = clock.now();
    const isTimely = issued - SKEW_MS <= now && now <= Date.parse(command.expires) && !ledger.mayHaveForgotten(issued);
    const expired = (reason: string) =>
      new HexlingError('expired', `${reason}. Send it again with \`hexling command\`.`);
    if (!isProven && (!isTimely || name === 'clock')) {
      const times = `holds from ${command.issued} to ${command.expires}, and it is ${new Date(now).toISOString()} here`;
      throw expired(`The command cannot be shown to be fresh: it ${times}`);
    }
    await ledger.add(id, issued).catch((error: unknown) => {
      // A full disk is when commands are needed most. A challenge dies with the process, so it needs no record.
      if (isProven) return;
      ledger.forget(id);
      throw expired(`The command cannot be recorded: ${messageOf(error)}`);
    });
    agent.emit({ type: 'command', id, name, key: keyId, message: `Running the command ${name}` });
    return command;
  }

  async function run({ id, name, args }: CommandMessage, route: Route): Promise<void> {
    void send(route, { id, type: 'accepted', device });
    try {
      const result = await actions[name](args);
      const pieces = responder.pieces(route, id, JSON.stringify(result));
      const parts = pieces.length > 1 ? pieces : [];
      const final = parts.length > 0 ? { parts: parts.length } : { result };
      for (const [index, text] of parts.entries()) await send(route, { id, type: 'part', device, index, text });
      await atMost(LAST_ANSWER_MS, send(route, { id, type: 'result', device, command: name, ...final }));
      if (name === 'restart') void agent.stop({ exitStatus: RESTART_STATUS, reason: 'it got the command restart' });
    } catch (error) {
      void send(route, responder.error(id, error));
    }
  }

  /** An empty payload asks only for what the device publishes anyway. It is not signed, so the answers are spaced out. */
  let rollCalls: Promise<unknown> = Promise.resolve();
  let isCalled = false;
  function answerRollCall(): void {
    if (isCalled) return;
    isCalled = true;
    rollCalls = rollCalls.then(() => {
      isCalled = false;
      agent.presence.announce();
      agent.events.emit('roll_call');
      return sleep(ROLL_CALL_MS, undefined, { ref: false });
    });
  }

  agent.subscribe('command', async (message) => {
    const { target, payload, retained } = message;
    if (payload.length === 0) return answerRollCall();
    if (retained) throw new HexlingError('invalid_request', 'A retained command is not run. Clear it from the broker.');
    try {
      const command = await admit(message);
      if (command) void run(command, routeOf(target, command));
      else agent.emit({ type: 'command_repeated', message: 'Passed over a command that has run already' });
    } catch (error) {
      const address = addressSchema.safeParse(readUnverified(payload)).data;
      if (address) {
        const refusal = responder.error(address.id, error);
        const challenge = refusal.code === 'expired' ? clock.challenge() : undefined;
        void send(routeOf(target, address), { ...refusal, challenge });
      }
      throw error;
    }
  });
}

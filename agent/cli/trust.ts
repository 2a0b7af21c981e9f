/** `hexling trust push`: the keys that devices trust, signed by the root key. */
import { dirname, resolve } from 'node:path';
import type { Command } from 'commander';
import { HexlingError } from '../errors.js';
import type { TrustList } from '../protocol/trust-list.js';
import { addBrokerOptions, addTargetOptions, connectOptionsFrom } from './broker-options.js';
import { destinationFrom, type OperatorFlags } from './operator.js';
import { decimal, jsonOption } from './options.js';
import { oneLine, printJson, printNote, printTable } from './output.js';
import { failUnlessApplied } from './policy.js';
import { readTextFile } from './text-input.js';

interface Flags extends Omit<OperatorFlags, 'key'> {
  readonly key?: string;
  readonly out?: string;
  readonly timeout: number;
}

async function readList(file: string): Promise<TrustList> {
  const { z } = await import('zod');
  const { choiceField, integerField, listField, section, textField, validate } = await import('../protocol/fields.js');
  const { readTrustedKeys, textOfKey } = await import('../protocol/signing/keys.js');
  const { MOST_KEYS, ROLES, trustListSchema } = await import('../protocol/trust-list.js');
  const { expandHome } = await import('../store/state-folder.js');
  const { readDocument } = await import('../util/document.js');
  const entry = section({ file: textField(), roles: listField(choiceField(ROLES)) });
  const schema = section({
    version: integerField(1),
    keys: z.array(entry, 'must be a list').max(MOST_KEYS, `must have at most ${MOST_KEYS} keys`),
  });
  const { version, keys } = validate(schema, await readDocument(file), file, 'usage');
  const roles = new Map<string, string[]>();
  for (const each of keys) {
    for (const key of (await readTrustedKeys([resolve(dirname(file), expandHome(each.file))])).map(textOfKey)) {
      roles.set(key, [...new Set([...(roles.get(key) ?? []), ...each.roles])]);
    }
  }
  return validate(
    trustListSchema,
    { version, keys: [...roles].map(([key, its]) => ({ key, roles: its })) },
    file,
    'usage',
  );
}

async function tokenFrom(file: string, target: string, { key }: Flags): Promise<string> {
  const { readSigningKey } = await import('../protocol/signing/keys.js');
  const { claimedHeader, looksSigned, readUnverified, sign } = await import('../protocol/signing/signed.js');
  const { validate } = await import('../protocol/fields.js');
  const { trustListSchema } = await import('../protocol/trust-list.js');
  const payload = Buffer.from((await readTextFile(file)).trim());
  if (!looksSigned(payload)) {
    if (key === undefined) throw new HexlingError('usage', `${file} is not signed yet. Give the root key with --key.`);
    return sign(await readList(file), { kind: 'trust', target }, await readSigningKey(key));
  }
  validate(trustListSchema, readUnverified(payload), file, 'usage');
  const signedFor = claimedHeader(payload).target;
  if (signedFor === target) return payload.toString();
  throw new HexlingError(
    'usage',
    `${file} was signed for ${signedFor}, not ${target}. Give the same --group or --device.`,
  );
}

async function push(file: string, flags: Flags): Promise<void> {
  const { DEFAULT_ROOT, targetTopic } = await import('../protocol/topics.js');
  const { target, connected } = await destinationFrom(flags);
  const { topicRoot = DEFAULT_ROOT } = await connectOptionsFrom(flags);
  const token = await tokenFrom(file, targetTopic(topicRoot, target), flags);
  if (flags.out !== undefined) {
    const { writeFileAtomically } = await import('../store/atomic-file.js');
    await writeFileAtomically(flags.out, `${token}\n`, 0o644);
    if (flags.json) printJson({ file: flags.out, devices: [] });
    return printNote(`Signed, and not published. Take it to the broker with \`hexling trust push ${flags.out}\`.`);
  }
  const { pushTrustList } = await import('../operator/push/trust.js');
  const pushed = await connected((connection) => pushTrustList(connection, target, token, 1000 * flags.timeout));
  const { devices, to_resign } = pushed;
  printNote(`Published the trust list to ${pushed.target} as version ${pushed.version}`);
  if (flags.json) printJson(pushed);
  else if (devices.length > 0) printTable(devices.map(({ device, state, message }) => [device, state, message ?? '']));
  if (to_resign.length > 0) {
    printNote(
      oneLine(
        `A new board would now refuse ${to_resign.join(', ')}. Run \`hexling resign --key NEW.key --old-key OLD.pub\`.`,
      ),
    );
  }
  failUnlessApplied(devices);
}

export function register(program: Command): void {
  const command = program
    .command('trust')
    .description('set the keys that devices trust')
    .command('push <file>')
    .description('sign a list of keys and their roles, or take a signed one, and publish it')
    .option('--key <file>', 'the private root key')
    .option('--out <file>', 'only sign, on a machine with no network, and write the result here')
    .option('--timeout <seconds>', 'how long to wait for the devices', decimal(0, 2e6), 60);
  addBrokerOptions(addTargetOptions(command)).addOption(jsonOption()).action(push);
}

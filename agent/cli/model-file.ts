/** What `model push` and `rollout` share: the model that is to be sent, and sending files while a command runs. */
import { basename } from 'node:path';
import { type Command, InvalidArgumentError, Option } from 'commander';
import { HexlingError, messageOf } from '../errors.js';
import type { ClientLink } from '../operator/client/connect.js';
import type { SenderListeners, SentFile } from '../operator/push/chunk-sender.js';
import type { SourcedFile } from '../protocol/manifest.js';
import { isModelName, NAME_RULE } from '../protocol/model-name.js';
import type { Trial } from '../protocol/trial.js';
import { addMmprojOptions, type MmprojFlags } from './mmproj-options.js';
import { modelPathFrom, stateDirOption } from './options.js';
import { oneLine, printNote } from './output.js';
import { withProgressBar } from './progress-bar.js';

export interface ModelFileFlags extends MmprojFlags {
  readonly url?: string;
  readonly mmprojUrl?: string;
  readonly name?: string;
  readonly as?: string;
  readonly stateDir?: string;
  readonly checks?: string;
  readonly force?: boolean;
}

export function asOption(): Option {
  return new Option('--as <name>', "which of a device's models, new or not (default: its first chat model)").argParser(
    (text) => {
      if (isModelName(text)) return text;
      throw new InvalidArgumentError(`Give ${NAME_RULE}.`);
    },
  );
}

export function addModelFileOptions(command: Command): Command {
  return addMmprojOptions(command)
    .addOption(asOption())
    .option('--url <url>', 'where devices download it; without this it is sent over MQTT')
    .option('--mmproj-url <url>', "where they download a vision model's second file (default: beside --url)")
    .option('--name <name>', "default: the file's name")
    .option('--force', 'send a model that makes no sense, or that cannot be measured here')
    .addOption(stateDirOption());
}

export async function sourceFrom({ url }: ModelFileFlags): Promise<string> {
  const { parseWebUrl } = await import('../model/hub/http.js');
  const { OVER_MQTT } = await import('../protocol/manifest.js');
  try {
    return url === undefined ? OVER_MQTT : parseWebUrl(url, '--url').href;
  } catch (error) {
    throw new HexlingError('usage', messageOf(error));
  }
}

export async function modelFrom(
  model: string,
  flags: ModelFileFlags,
): Promise<{ sent: SentFile; file: SourcedFile; trial: Trial }> {
  const { readTask, TASK_VERBS } = await import('../model/task.js');
  const { describeFiles, filesOfModel, mmprojSource } = await import('../operator/push/model-files.js');
  const source = await sourceFrom(flags);
  const path = await modelPathFrom({ model, stateDir: flags.stateDir });
  const task = await readTask(path);
  if (task !== 'chat' && flags.as === undefined) {
    const cause = `${model} can ${TASK_VERBS[task]}, and a push without a name replaces the chat model`;
    throw new HexlingError('usage', `${cause}; name it with --as NAME`);
  }
  const paths = await filesOfModel(path, flags.mmproj);
  const { mmprojPath } = paths;
  if (flags.mmprojUrl !== undefined && (flags.url === undefined || mmprojPath === undefined)) {
    throw new HexlingError('usage', '--mmproj-url needs --url, and a model with an mmproj file');
  }
  const mmproj = mmprojPath && flags.url ? await mmprojSource(mmprojPath, source, flags.mmprojUrl) : undefined;
  if (mmprojPath) printNote(oneLine(`Its projector ${basename(mmprojPath)} goes with it.`));
  const sent = await withProgressBar((onProgress) => describeFiles(paths, { onProgress }));
  const { validate } = await import('../protocol/fields.js');
  const { modelFileSchema } = await import('../protocol/manifest.js');
  const name = flags.name ?? basename(path, '.gguf').slice(0, 128);
  const described = { name, size: sent.size, sha256: sent.sha256, source, ...(mmproj && { mmproj }) };
  const file = validate(modelFileSchema, described, 'The manifest', 'usage');
  return { sent, file, trial: await (await import('./model-trial.js')).trialFor(paths, task, flags) };
}

/** Answers devices' requests for these files until `work` has ended. */
export async function sendingFiles<T>(
  connection: ClientLink,
  files: readonly SentFile[],
  work: () => Promise<T>,
  onRequest?: SenderListeners['onRequest'],
): Promise<T> {
  if (files.length === 0) return work();
  const { sendChunks } = await import('../operator/push/chunk-sender.js');
  const stop = await sendChunks(connection, files, { onError: (error) => printNote(messageOf(error)), onRequest });
  return work().finally(stop);
}

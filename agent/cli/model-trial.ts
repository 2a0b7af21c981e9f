/** What `model push` asks devices to verify: its own measurement of the model, and the operator's checks. */
import { HexlingError, messageOf } from '../errors.js';
import type { Task } from '../model/task.js';
import { judge } from '../operator/push/judge.js';
import type { ModelPaths } from '../operator/push/model-files.js';
import { validate } from '../protocol/fields.js';
import { checksSchema, type Trial } from '../protocol/trial.js';
import { readJsonFile } from './json-input.js';
import { printNote } from './output.js';

/** A manifest may have 64,000 bytes, signed and in base64. */
const MOST_CHECKS_BYTES = 24_000;

export async function readChecks(file: string, task: Task = 'chat'): Promise<Trial['checks']> {
  if (task !== 'chat') throw new HexlingError('usage', '--checks is for chat models; leave it out');
  const checks = validate(checksSchema, await readJsonFile(file, []), file, 'usage');
  if (Buffer.byteLength(JSON.stringify(checks)) <= MOST_CHECKS_BYTES) return checks;
  throw new HexlingError('usage', `${file} has over ${MOST_CHECKS_BYTES} bytes of checks; give fewer or shorter cases`);
}

async function measure({ path, mmprojPath }: ModelPaths, task: Task, force: boolean): Promise<Trial> {
  const refuse = (cause: string): undefined => {
    if (!force) throw new HexlingError('invalid_model', `${cause}. Nothing was published; --force pushes it anyway`);
    printNote(`${cause}.`);
  };
  printNote('Measuring the model…');
  const judgement = await judge(path, task, mmprojPath).catch((error: unknown) =>
    refuse(`The model cannot be measured here: ${messageOf(error)}`),
  );
  if (judgement?.makesSense) printNote(`It ${judgement.finding}.`);
  else if (judgement) refuse(`The model makes no sense, and may be damaged: it ${judgement.finding}`);
  return { probes: judgement?.probes, names_colour: judgement?.namesColour };
}

export async function trialFor(
  paths: ModelPaths,
  task: Task,
  flags: { checks?: string; force?: boolean },
): Promise<Trial> {
  const checks = flags.checks === undefined ? undefined : await readChecks(flags.checks, task);
  return { ...(await measure(paths, task, flags.force ?? false)), checks };
}

/** Says, at each return to the broker, why the device was away. */
import { join } from 'node:path';
import { z } from 'zod';
import { readSystemFile } from '../device/system-file.js';
import { messageOf } from '../errors.js';
import type { Reported } from '../protocol/reported.js';
import { VersionedFile } from '../store/versioned-file.js';
import type { Agent } from './agent.js';

type Absence = NonNullable<Reported['absence']>;

const FORMAT = 1;

const runSchema = z.object({
  /** The kernel's boot id. */
  boot: z.string().optional(),
  /** Absent while it runs, and so after a crash. */
  stop: z.string().optional(),
});

function endOf({ boot, stop }: z.output<typeof runSchema>, presentBoot?: string): Absence {
  const rebooted = boot !== presentBoot;
  if (stop)
    return { cause: 'stopped', message: `The agent stopped${rebooted ? ', and the board rebooted' : ''}: ${stop}` };
  if (rebooted) return { cause: 'rebooted', message: 'The board lost power or was reset.' };
  return { cause: 'crashed', message: 'The agent crashed, or was killed, as for its memory or by the watchdog.' };
}

export async function explainAbsences(agent: Agent): Promise<void> {
  const { link, log } = agent;
  const file = new VersionedFile(join(agent.folder, 'run.json'), FORMAT, runSchema);
  const boot = (await readSystemFile('/proc/sys/kernel/random/boot_id'))?.trim();
  const write = (stop?: string): Promise<void> =>
    file.write({ boot, stop }).catch((error) => log.warn(messageOf(error)));
  const last = await file.read().catch(() => undefined);
  await write();
  agent.onStop(() => write(`${agent.stopReason.replace(/\.$/, '')}.`));

  let absence = last && endOf(last, boot);
  let lostAt: number | undefined;
  let lastFailure = '';
  link.on('offline', (reason) => {
    if (absence) lastFailure = ` Then: ${reason}`;
    else [absence, lostAt] = [{ cause: 'link', message: reason }, performance.now()];
  });
  link.on('online', () => {
    if (!absence) return;
    const seconds = lostAt === undefined ? undefined : Math.round((performance.now() - lostAt) / 1000);
    const told = { cause: absence.cause, message: absence.message + lastFailure, seconds };
    [absence, lostAt, lastFailure] = [undefined, undefined, ''];
    agent.report('absence', told);
    agent.emit({ type: 'reconnected', ...told });
  });
}

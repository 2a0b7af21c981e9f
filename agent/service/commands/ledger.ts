/** The commands that a device has run, so that none runs twice. It never reads a clock. */
import { join } from 'node:path';
import { z } from 'zod';
import { DeviceRecord } from '../../store/device-record.js';

const FORMAT = 1;
export const REMEMBERED_COMMANDS = 200;

const ledgerSchema = z.object({
  commands: z.array(z.object({ id: z.string(), issued: z.number() })),
  /** Commands issued up to this time may have been run and forgotten. */
  horizon: z.number(),
  drained: z.boolean(),
});

export class Ledger {
  private data: z.output<typeof ledgerSchema> = { commands: [], horizon: 0, drained: false };
  private readonly file: DeviceRecord<z.output<typeof ledgerSchema>>;

  constructor(folder: string) {
    this.file = new DeviceRecord(join(folder, 'commands.json'), FORMAT, ledgerSchema);
  }

  /** Resolves with what to tell the operator, if the record is lost. Any command may then have run already. */
  async load(): Promise<string | undefined> {
    const { data, loss } = await this.file.load();
    this.data = data ?? this.data;
    if (!loss) return undefined;
    const copies = await this.file.salvage(ledgerSchema.pick({ drained: true }));
    this.data = { commands: [], horizon: Number.MAX_SAFE_INTEGER, drained: copies.some(({ drained }) => drained) };
    const state = this.drained ? 'The device stays drained.' : 'If the device was drained, drain it again.';
    return `${loss} From now on every command must answer a challenge, as \`hexling command\` does. ${state}`;
  }

  get drained(): boolean {
    return this.data.drained;
  }

  setDrained(drained: boolean): Promise<void> {
    this.data.drained = drained;
    return this.file.write(this.data);
  }

  has(id: string): boolean {
    return this.data.commands.some((command) => command.id === id);
  }

  mayHaveForgotten(issued: number): boolean {
    return issued <= this.data.horizon;
  }

  /** If this rejects, the command is remembered only until a restart. */
  add(id: string, issued: number): Promise<void> {
    const { data } = this;
    data.commands.push({ id, issued });
    if (data.commands.length > REMEMBERED_COMMANDS) {
      data.horizon = Math.max(data.horizon, data.commands.shift()?.issued ?? 0);
    }
    return this.file.write(data);
  }

  /** For a command that could not be stored, and so was not run. */
  forget(id: string): void {
    this.data.commands = this.data.commands.filter((command) => command.id !== id);
  }
}

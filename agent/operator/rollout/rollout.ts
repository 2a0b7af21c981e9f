/**
 * A staged change. Until its last stage, the target's topic holds a stage: the new message, the devices that take it, and
 * the old message for the rest. No device's own topic is written, so no board is ever pinned.
 */
import { createHash } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { HexlingError } from '../../errors.js';
import { PORTABLE_PAYLOAD_BYTES } from '../../protocol/mqtt/sender.js';
import type { RolloutRecord } from '../../protocol/rollout.js';
import { isOnline, type Member } from '../fleet/roster.js';
import { baselineOf, pauseOf } from './health.js';
import { progressOf, takesStages } from './kinds.js';
import type { Run } from './open.js';
import { type Verdict, Watch } from './watch.js';

export interface RolloutOptions {
  readonly soakMs: number;
  /** How long a device may be silent. */
  readonly graceMs: number;
  readonly mostSlowdown: number;
  /** The percentage of the touched devices that may fail. */
  readonly tolerance: number;
  /** An overridden device is enough for a stage that has no other. */
  readonly allowsOverrides?: boolean;
  readonly onNote: (note: string) => void;
}

export interface DeviceOutcome {
  readonly device: string;
  /** `not_reverted`: it may still have the change, and follows the revert when it can. */
  readonly state: Verdict['state'] | 'untouched' | 'reverted' | 'not_reverted';
  /** Also of one that failed and was then reverted. */
  readonly message?: string;
}

export interface Outcome {
  readonly outcome: 'done' | 'reverted';
  readonly target: string;
  readonly version: number;
  readonly reason?: string;
  readonly stages: readonly { readonly percent: number; readonly state: 'passed' | 'halted' | 'not_reached' }[];
  readonly devices: readonly DeviceOutcome[];
}

const TICK_MS = 200;
const ROLL_CALL_MS = 2000;

const interrupted = (cause: string): HexlingError =>
  new HexlingError('interrupted', `${cause}. See \`hexling fleet\` for what is in force.`);
const isBusy = ({ state }: Verdict): boolean => ['pending', 'fetching', 'switching', 'soaking'].includes(state);

export class Rollout {
  private readonly record: Omit<RolloutRecord, 'runner'>;
  private verdicts: Verdict[] = [];
  private readonly checked = new Set<string>();
  private readonly shown = new Map<string, string>();

  constructor(
    private readonly run: Run,
    private readonly options: RolloutOptions,
  ) {
    this.record = run.record;
  }

  async toEnd(): Promise<Outcome> {
    const { record, run } = this;
    if (record.phase === 'running') {
      const reason = await this.advance(run.next as string);
      Object.assign(record, reason ? { phase: 'reverting', reason } : { phase: 'done' });
      await run.records.write(record);
    } else if (record.phase === 'done') {
      const watch = this.watchOf(run.next as string);
      watch.excused = 'all';
      this.verdicts = this.members.map((member) => watch.judge(member));
    }
    const devices = record.phase === 'done' ? this.verdicts : await this.revert();
    const stateOf = (index: number) => {
      if (record.phase === 'done' || index < record.stage) return 'passed';
      return index === record.stage ? 'halted' : 'not_reached';
    };
    const stages = record.stages.map((percent, index) => ({ percent, state: stateOf(index) }) as const);
    const outcome = record.phase === 'done' ? 'done' : 'reverted';
    return { outcome, target: record.scope, version: record.version, reason: record.reason, stages, devices };
  }

  private get isLastStage(): boolean {
    return this.record.stage === this.record.stages.length - 1;
  }

  private get members(): Member[] {
    return this.run.brokers.members((id) => id in this.record.baselines);
  }

  private get touched(): Member[] {
    return this.members.filter(({ id }) => this.isLastStage || this.record.devices.includes(id));
  }

  private watchOf(token: string): Watch {
    const { kind, scope } = this.record;
    return new Watch({ ...this.options, kind, scope, token });
  }

  /** Resolves with the reason to revert, if there is one. */
  private async advance(next: string): Promise<string | undefined> {
    const { record, options } = this;
    const watch = this.watchOf(next);
    for (;;) {
      await this.hearEveryone();
      watch.calledAt = undefined;
      if (this.isLastStage) watch.excused = record.stage > 0 ? 'all' : 'never online';
      this.fillStage();
      const count = this.isLastStage ? 'every device' : record.devices.join(', ');
      options.onNote(`Stage ${record.stage + 1} of ${record.stages.length}, ${record.stages[record.stage]}%: ${count}`);
      await this.publishStage(next);
      const reason = await this.soak(watch, next);
      if (reason || this.isLastStage) return reason;
      record.stage++;
    }
  }

  /** For baselines that are fresh, and so that a stage is not given to a device whose link has just died. */
  private async hearEveryone(): Promise<void> {
    const { brokers } = this.run;
    const calledAt = performance.now();
    brokers.callRoll();
    const isHeard = (member: Member): boolean => !isOnline(member) || (member.figuresAt ?? 0) >= calledAt;
    while (performance.now() - calledAt < ROLL_CALL_MS && !this.members.every(isHeard)) await sleep(TICK_MS);
  }

  /** Names devices until the stage has its share of those that are online and can take it. True if it named any. */
  private fillStage(): boolean {
    const { record, members, isLastStage } = this;
    const isLost = (id: string): boolean =>
      this.verdicts.some(({ device, state }) => device === id && ['offline', 'overridden', 'failed'].includes(state));
    const able = members.filter(
      (member) => (isOnline(member) || record.devices.includes(member.id)) && takesStages(member) && !isLost(member.id),
    );
    const lacking =
      Math.ceil((able.length * record.stages[record.stage]) / 100) -
      able.filter(({ id }) => record.devices.includes(id)).length;
    // First those that serve and have just been heard. Then by the change's hash, so that boards take turns at going first.
    const rank = (member: Member): string => {
      const isIdle = member.reported.drained || pauseOf(member) !== undefined || member.state !== 'ready';
      return `${Number(!!isIdle)}${Number(member.figuresAt === undefined)}${createHash('sha256')
        .update(record.change + member.id)
        .digest('hex')}`;
    };
    const others = able.filter(({ id }) => !record.devices.includes(id));
    const added =
      isLastStage || lacking <= 0 ? [] : others.sort((a, b) => rank(a).localeCompare(rank(b))).slice(0, lacking);
    record.devices.push(...added.map(({ id }) => id));
    const isFresh = (member: Member): boolean =>
      progressOf(record.kind, member, record.scope, this.run.next as string).state === 'pending';
    for (const member of this.touched)
      if (!(member.id in record.baselines) && isFresh(member)) record.baselines[member.id] = baselineOf(member);
    return added.length > 0;
  }

  private async publishStage(next: string): Promise<void> {
    const { record, run } = this;
    const stageWith = (previous?: string): string =>
      JSON.stringify({ stage: { devices: record.devices, next, previous } });
    // The old message only serves boards that join meanwhile.
    const stage = [stageWith(run.previous), stageWith()].find(({ length }) => length <= PORTABLE_PAYLOAD_BYTES);
    if (!stage)
      throw new HexlingError('usage', 'The stage has too many devices for one message. Give smaller --stages.');
    await run.records.write(record);
    await run.publish(this.isLastStage ? next : stage);
  }

  /** Resolves when the stage has passed, or with the reason why it has not. */
  private async soak(watch: Watch, next: string): Promise<string | undefined> {
    const { record, options } = this;
    const { brokers } = this.run;
    let [soakingSince, emptySince] = [undefined as number | undefined, performance.now()];
    for (; ; await this.tick()) {
      if (!brokers.main.link.online) {
        watch.forgiveSilence();
        emptySince = performance.now();
        continue;
      }
      this.verdicts = this.touched.map((member) => watch.judge(member, record.baselines[member.id]));
      this.show(this.verdicts);
      const failed = this.verdicts.filter(({ state }) => state === 'failed');
      if (100 * failed.length > options.tolerance * this.verdicts.length)
        return `${failed[0].device}: ${failed[0].message}`;

      // Boards that come online during the soak wait for the next stage, or it might never end.
      const counted = ['active', ...(options.allowsOverrides ? ['overridden'] : [])];
      const hasNone = !this.verdicts.some((each) => counted.includes(each.state) || isBusy(each));
      if ((soakingSince === undefined || hasNone) && this.fillStage()) {
        [soakingSince, watch.calledAt] = [undefined, undefined];
        await this.publishStage(next);
        continue;
      }
      if (hasNone && performance.now() - emptySince >= options.graceMs)
        return 'No device that is online can take the change.';
      if (hasNone) continue;
      emptySince = performance.now();
      if (await this.runChecks(watch)) continue;
      if (soakingSince === undefined && !this.verdicts.some(isBusy)) {
        soakingSince = performance.now();
        options.onNote(`Soaking for ${options.soakMs / 1000} s`);
      }
      if (soakingSince === undefined || performance.now() - soakingSince < options.soakMs) continue;
      if (watch.calledAt === undefined) {
        watch.calledAt = performance.now();
        brokers.callRoll();
      } else if (!this.verdicts.some(isBusy)) return undefined;
    }
  }

  /** On the devices that have newly got the change. True if there were any. */
  private async runChecks(watch: Watch): Promise<boolean> {
    const { run, verdicts, checked, options } = this;
    const able = new Set(this.touched.filter(takesStages).map(({ id }) => id));
    const due = verdicts.filter(({ device, state }) => state === 'active' && able.has(device) && !checked.has(device));
    if (!run.check || due.length === 0) return false;
    for (const { device, error } of await run.check(
      due.map((each) => each.device),
      options.graceMs,
    )) {
      checked.add(device);
      if (error) watch.fail(device, error.message);
    }
    return true;
  }

  private async revert(): Promise<DeviceOutcome[]> {
    const { record, run, options } = this;
    options.onNote(`Reverting. ${record.reason}`);
    await run.records.write(record);
    const token = await run.signUndo();
    await run.publish(token);
    const failures = new Map(
      this.verdicts.flatMap(({ device, state, message }) => (state === 'failed' ? [[device, message]] : [])),
    );
    const isBack = (member: Member): boolean =>
      ['active', 'overridden', 'unsupported'].includes(progressOf(record.kind, member, record.scope, token).state);
    // One that was away all along has nothing to revert.
    const awaited = new Set(
      this.touched
        .filter((member) => !this.isLastStage || isOnline(member) || failures.has(member.id))
        .map(({ id }) => id),
    );
    let [seen, seenAt] = ['', performance.now()];
    for (; performance.now() - seenAt < options.graceMs; await this.tick()) {
      const open = this.members.filter(
        (member) => awaited.has(member.id) && !(isBack(member) && member.state === 'ready'),
      );
      if (open.length === 0) break;
      const now = JSON.stringify(open.map((member) => progressOf(record.kind, member, record.scope, token)));
      if (now !== seen) [seen, seenAt] = [now, performance.now()];
    }
    record.phase = 'reverted';
    await run.records.write(record);
    const touched = new Set(this.touched.map(({ id }) => id));
    return this.members.map((member): DeviceOutcome => {
      const { id: device } = member;
      if (!touched.has(device)) return { device, state: 'untouched' };
      const state = isBack(member) ? 'reverted' : awaited.has(device) ? 'not_reverted' : 'offline';
      return { device, state, message: failures.get(device) };
    });
  }

  private async tick(): Promise<void> {
    const { records, isReplaced } = this.run;
    await sleep(TICK_MS);
    if (records.isTakenOver()) throw interrupted('Another command has taken this rollout over');
    if (isReplaced()) throw interrupted('Another push has replaced this rollout');
  }

  private show(verdicts: readonly Verdict[]): void {
    for (const { device, state, message } of verdicts) {
      const line = `${device}: ${state}${message ? `: ${message}` : ''}`;
      if (state === 'soaking' || this.shown.get(device) === line) continue;
      this.shown.set(device, line);
      this.options.onNote(line);
    }
  }
}

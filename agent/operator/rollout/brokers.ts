/** The fleet as a rollout sees it: on one broker, or on two while settings move it from one to the other. */
import { EVERY_DEVICE, type Target } from '../../protocol/topics.js';
import { atMost } from '../../util/at-most.js';
import type { ClientLink } from '../client/connect.js';
import { isOnline, type Member, Roster } from '../fleet/roster.js';

const MIRROR_MS = 3000;

export class Brokers {
  private constructor(
    readonly main: ClientLink,
    private readonly other: ClientLink | undefined,
    private readonly rosters: readonly Roster[],
    private readonly target: Target,
  ) {}

  /** `other` need not be connected: its address may be the very mistake that the rollout is to catch. */
  static async watch(main: ClientLink, target: Target, other?: ClientLink): Promise<Brokers> {
    // All of them, since settings may take a device out of the group.
    const watched = 'device' in target ? target : { group: EVERY_DEVICE };
    const rosters = await Promise.all([main, ...(other ? [other] : [])].map((each) => Roster.watch(each, watched)));
    return new Brokers(main, other, rosters, target);
  }

  /** The target's members, and the devices of these ids. */
  members(also: (id: string) => boolean = () => false): Member[] {
    const { target } = this;
    const newest = new Map<string, Member>();
    const rank = (member: Member): number =>
      isOnline(member) ? Number.MAX_VALUE : (member.heardAt ?? -Number.MAX_VALUE);
    for (const member of this.rosters.flatMap(({ members }) => members)) {
      const rival = newest.get(member.id);
      if (!rival || rank(member) > rank(rival)) newest.set(member.id, member);
    }
    const belongs = ({ id, reported }: Member): boolean =>
      'device' in target || target.group === EVERY_DEVICE || !!reported.groups?.includes(target.group) || also(id);
    return [...newest.values()].filter(belongs);
  }

  callRoll(): void {
    for (const roster of this.rosters) roster.callRoll();
  }

  /** Has `send` reach each device on the broker where it is online. */
  async command<T>(
    send: (connection: ClientLink, devices: string[]) => Promise<T[]>,
    devices: readonly string[],
  ): Promise<T[]> {
    const { main, other, rosters } = this;
    const isAtHome = (device: string): boolean =>
      !other || rosters[0].members.some((member) => member.id === device && isOnline(member));
    const parts = [
      [main, devices.filter(isAtHome)],
      [other ?? main, devices.filter((device) => !isAtHome(device))],
    ] as const;
    return (
      await Promise.all(parts.map(([connection, here]) => (here.length > 0 ? send(connection, here) : [])))
    ).flat();
  }

  /** For the devices that have moved. */
  async mirror(topic: string, payload: string): Promise<void> {
    const link = this.other?.link;
    const sent = link?.publish({ topic, payload, retain: true });
    if (sent && link?.online) await atMost(MIRROR_MS, sent);
  }
}

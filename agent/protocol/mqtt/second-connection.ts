/**
 * A broker goes on giving an absent member its share of a group for as long as it keeps that member's session. So a
 * member that has peers holds its shares on a second connection with no session, which lives while the main one does.
 */

import { atMost } from '../../util/at-most.js';
import { backoffMs } from '../../util/backoff.js';
import type { Connection } from './connection.js';

const PUSHED_OUT_MS = 2000;
const MOST_PUSHES = 2;

export class SecondConnection {
  private beside?: Connection;
  /** Times in a row that the main connection ended as this one began. */
  private pushes = 0;
  private running: Promise<void> = Promise.resolve();

  constructor(
    private readonly open: () => Promise<Connection>,
    private readonly use: (connection: Connection) => Promise<void>,
    private readonly onProblem: (problem: string) => void,
  ) {}

  keepBeside(main: Connection): void {
    if (this.beside === main) return;
    this.beside = main;
    this.running = this.running.then(() => this.keep(main));
  }

  private async keep(main: Connection): Promise<void> {
    for (let failures = 0; main.client.connected && this.pushes < MOST_PUSHES; failures++) {
      const second = await this.open().catch(() => undefined);
      const used = second && this.use(second);
      await atMost(PUSHED_OUT_MS, main.closed);
      this.pushes = second && !main.client.connected ? this.pushes + 1 : 0;
      if (second) await Promise.race([second.closed, main.closed]);
      second?.client.end(true);
      await used;
      await atMost(backoffMs(failures, 1000, 600_000), main.closed);
    }
    if (this.pushes === MOST_PUSHES) {
      this.pushes++;
      this.onProblem('The broker seems to allow this device only one connection. Set mqtt.group_connection to false.');
    }
  }
}

/**
 * The time against which expiry is judged. A board's own clock may be years off, so an operator can vouch for the
 * time: by signing it together with a challenge that this device made up moments ago. Nothing of it is stored.
 */
import { randomBytes } from 'node:crypto';
import { EventEmitter } from 'node:events';

const CHALLENGE_MS = 120_000;
const TRUSTED_MS = 3_600_000;

export class SignedClock extends EventEmitter<{ set: [] }> {
  private challenges: { readonly text: string; readonly madeAt: number }[] = [];
  private vouched?: { readonly time: number; readonly at: number };

  now(): number {
    const age = performance.now() - (this.vouched?.at ?? 0);
    // Not for long: the operator's clock may be the wrong one.
    return this.vouched && age < TRUSTED_MS ? this.vouched.time + age : Date.now();
  }

  /** Valid for at least half of its life, however many refusals ask for one. */
  challenge(): string {
    const now = performance.now();
    if (this.challenges.length === 0 || now - this.challenges[0].madeAt > CHALLENGE_MS / 2) {
      this.challenges = [{ text: randomBytes(16).toString('hex'), madeAt: now }, ...this.challenges.slice(0, 1)];
    }
    return this.challenges[0].text;
  }

  /** Takes a signed time if its challenge is ours and recent. */
  vouch(time: number, challenge: string | undefined): boolean {
    const at = performance.now();
    if (!this.challenges.some(({ text, madeAt }) => text === challenge && at - madeAt < CHALLENGE_MS)) return false;
    this.vouched = { time, at };
    this.emit('set');
    return true;
  }
}

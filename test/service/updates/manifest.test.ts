import { expect, it } from 'vitest';
import { isInRollout } from '../../../agent/protocol/manifest.js';
import { desiredOf } from '../../../agent/service/updates/desired.js';

const devices = Array.from({ length: 2000 }, (_, index) => `board-${index}`);
const chosen = (rollout: number, sha256 = 'a') => devices.filter((device) => isInRollout(device, { sha256, rollout }));
const wish = (rollout: number) => ({
  version: 1,
  tries: 0,
  model: { name: 'm', size: 1, sha256: 'a', source: 'mqtt', rollout },
});

it('a rollout takes its share, keeps its devices as it widens, and picks others for another model', () => {
  expect([chosen(0).length, chosen(100).length]).toEqual([0, 2000]);
  expect(Math.abs(chosen(10).length - 200)).toBeLessThan(50);
  expect(chosen(50)).toEqual(expect.arrayContaining(chosen(10)));
  expect(chosen(10, 'b')).not.toEqual(chosen(10));
});

it("a device that a group's rollout leaves out follows `all`, unless it runs that group's model", () => {
  const wishes = { all: wish(100), lab: wish(0) };
  const active = { name: 'm', size: 1, sha256: 'b', target: 'lab' };
  expect(desiredOf({ wishes }, ['all', 'lab'], 'd')).toMatchObject({ target: 'all', held: false });
  expect(desiredOf({ wishes, active }, ['all', 'lab'], 'd')).toMatchObject({ target: 'lab', held: true });
  expect(desiredOf({ wishes }, ['other'], 'd')).toBeUndefined();
});

it('of two pushes at one version, with and without a name, the same counts whichever came first', () => {
  const scopes = ['hexling/groups/all', 'hexling/groups/all/model/big'];
  for (const order of [scopes, scopes.toReversed()]) {
    const wishes = Object.fromEntries(order.map((scope) => [scope, wish(100)]));
    expect(desiredOf({ wishes }, [scopes[0]], 'd', 'big').target).toBe(scopes[1]);
  }
});

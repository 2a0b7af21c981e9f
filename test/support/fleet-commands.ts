// Every command of an operator, on two boards. Only the commands' own results are read, so it suits any broker.
import { expect } from 'vitest';
import { BRISK, fileOf, operatorOf } from './fleet.js';
import { until } from './observer.js';
import { tinyModel } from './updates.js';

export async function expectFleetCommands(url: string, { ids = ['a', 'b'], mqtt = {} } = {}) {
  const operator = await operatorOf({ url, root: 'hexling', observer: undefined });
  const settings = { reconnect_max_seconds: 0.2, keepalive_seconds: 5, ...mqtt };
  const shared = ['--config', fileOf({ mqtt: settings })];
  operator.where.push(...shared);
  operator.signed.push(...shared);
  const { hexling, where, trust, board } = operator;
  const boards = ids.map((id) => board(id, { groups: ['lab'], mqtt: settings }));
  const fleet = async () => (await hexling(['fleet'], where)).json.devices;
  async function succeeds(args: string[], options?: string[]) {
    const { status, stderr, json } = await hexling(args, options);
    expect(status, `${args}: ${stderr}`).toBe(0);
    return json;
  }
  const statesOf = ({ devices }) => devices.map(({ state }) => state);
  await until(async () => (await fleet()).filter(({ state }) => state === 'ready').length === 2);

  expect(statesOf((await trust(1)).json)).toEqual(['applied', 'applied']);
  expect((await succeeds(['ask', 'Hi', '--max-tokens', '20', '--group', 'lab'], where)).type).toBe('done');
  expect(statesOf(await succeeds(['policy', 'push', fileOf({ version: 1, limits: { threads: 1 } })]))).toEqual([
    'applied',
    'applied',
  ]);
  const next = await tinyModel(2);
  const pushed = await succeeds(['model', 'push', next.path, '--force', '--as', 'v0.2', '--group', 'lab']);
  expect(statesOf(pushed)).toEqual(['active', 'active']);
  expect((await succeeds(['ask', 'Hi', '--max-tokens', '2', '--group', 'lab', '--model', 'v0.2'], where)).model).toBe(
    'v0.2',
  );
  expect((await succeeds(['command', 'logs', '--lines', '1'])).devices).toHaveLength(2);
  const rolled = await succeeds(['rollout', 'config', fileOf({ context: 96 }), '--stages', '50,100', ...BRISK]);
  expect([rolled.outcome, ...statesOf(rolled)]).toEqual(['done', 'active', 'active']);
  const renewed = (await succeeds(['resign', '--expires-days', '3'])).messages.filter(
    ({ state }) => state === 'renewed',
  );
  expect(renewed.map(({ topic }) => topic)).toEqual([expect.stringMatching(/^hexling\/groups\/lab\/model\/v0/)]);
  expect((await hexling(['fleet'], where)).stderr).toMatch(/lab\/model\/v0.* expires at/);

  // A board that joins late gets what is retained.
  await boards[1].off();
  await succeeds(['fleet', 'retire', ids[1]], where);
  board('late', { mqtt: settings });
  const isCaughtUp = (row) => row.state === 'ready' && row.limits.threads === 1 && row.behind.length === 0;
  await until(async () => (await fleet()).filter(isCaughtUp).length === 2);
  expect((await fleet()).map(({ device }) => device)).toEqual([ids[0], 'late']);
}

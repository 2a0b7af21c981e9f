// Three real agents and a client, behind links that are cut, on a broker that is killed. Free of vitest.
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { HexlingClient } from '../../agent/index.js';
import { packagePath } from '../../agent/util/package-path.js';
import { generateModel } from './generated-model.js';
import { LinkProxy } from './link-proxy.js';
import { Mosquitto } from './mosquitto.js';
import { Observer, until } from './observer.js';

const AT_ONCE = 24;
const ASKED_AGAIN = 200;

/** `hexling serve` on a tiny model, behind a link of its own. */
export class Board {
  private child?: ChildProcess;
  private log = '';

  constructor(
    readonly name: string,
    private readonly args: string[],
  ) {}

  get pid(): number {
    return this.child?.pid as number;
  }

  get residentMb(): number {
    return Math.round(Number(/VmRSS:\s+(\d+)/.exec(readFileSync(`/proc/${this.pid}/status`, 'utf8'))?.[1]) * 1.024e-3);
  }

  async start(env: Record<string, string> = {}): Promise<void> {
    const model = await generateModel({ family: 'llama', type: 'Q8_0' });
    const args = ['serve', '--device-id', this.name, '--model', model, '--threads', '1', '--placement', 'cpu'];
    const child = spawn(process.execPath, [packagePath('dist/agent/cli/main.js'), ...args, ...this.args], {
      env: { PATH: process.env.PATH, ...env },
      stdio: ['ignore', 'ignore', 'pipe'],
    });
    this.child = child;
    let ready = false;
    child.stderr.on('data', (text) => {
      this.log = (this.log + text).slice(-4000);
      ready ||= text.includes('"Ready"');
    });
    await until(() => ready || child.exitCode !== null);
    if (!ready) throw new Error(`${this.name} did not start: ${this.log}`);
  }

  async kill(): Promise<void> {
    if (this.child && this.child.exitCode !== null) throw new Error(`${this.name} ended by itself: ${this.log}`);
    if (this.child?.kill('SIGKILL')) await once(this.child, 'close');
  }
}

export interface ChaosReport {
  /** Ids that the client got a `done` for. */
  answered: number;
  /** Each id that ended in an error, with it. */
  failed: string[];
  /** Final messages seen again from the same device, and the ids among them that had changed. */
  repeats: number;
  changed: string[];
  faults: Record<string, number>;
  devices: string[];
  /** Of the board that is never killed, after each fault. */
  residentMb: number[];
}

/** Faults are spread evenly over the prompts, so the run is as harsh on a slow machine as on a fast one. */
export async function runChaos(prompts: number, faultCount: number): Promise<ChaosReport> {
  const folder = mkdtempSync(join(tmpdir(), 'hexling-chaos-'));
  // A snapshot that is a second old is harder on us than none: it brings back what was already handled.
  const broker = await Mosquitto.start(['persistence true', 'autosave_interval 1']);
  const links = await Promise.all([0, 1, 2, 3].map(() => LinkProxy.start(broker.port)));
  const boards = ['a', 'b', 'c'].map(
    (name, index) => new Board(name, ['--broker', links[index].url, '--state-dir', folder]),
  );
  const env = { HEXLING_MQTT_RECONNECT_MAX_SECONDS: '0.2', HEXLING_PROMPTS_QUEUE_LIMIT: '8', HEXLING_GROUPS: 'lab' };
  const report: ChaosReport = {
    answered: 0,
    failed: [],
    repeats: 0,
    changed: [],
    faults: {},
    devices: [],
    residentMb: [],
  };
  const observer = await Observer.connect(broker.url, {}, 'hexling/replies/#');
  const client = await HexlingClient.connect({ broker: links[3].url, reconnectMaxSeconds: 0.2 });

  const firstFinals = new Map<string, unknown>();
  const compare = (final: { id: string; device: string }) => {
    const key = `${final.device} ${final.id}`;
    if (firstFinals.has(key) && !isDeepStrictEqual(firstFinals.get(key), final)) report.changed.push(key);
    if (firstFinals.has(key)) report.repeats++;
    else firstFinals.set(key, final);
  };
  const promptOf = (id: string) => ({ id, prompt: `Question ${id}`, max_tokens: 8 });
  const patience = { resendMs: 1000, waitMs: 600_000 };
  const answeredBy: [id: string, device: string][] = [];
  let sent = 0;
  let allowed = 0;
  const askInTurn = async () => {
    while (sent < prompts) {
      const index = sent++;
      await until(() => index < allowed, 600_000);
      await client.ask(promptOf(`r${index}`), { group: 'lab', ...patience }).then(
        ({ id, device }) => answeredBy.push([id, device]),
        (error) => report.failed.push(`r${index}: ${error.message}`),
      );
    }
  };

  const restart = (board: Board) => board.kill().then(() => board.start(env));
  const faults: [string, () => unknown][] = [
    ['killed agents', () => restart(boards[1])],
    ['cut links', () => links.map((link) => link.cut())],
    ['killed brokers', () => broker.restart()],
    ['killed agents', () => restart(boards[2])],
    ['lost acknowledgements', () => loseAcknowledgements(links[0])],
  ];
  const misbehave = async () => {
    const share = prompts / faultCount;
    for (let round = 0; round < faultCount; round++) {
      allowed = (round + 1) * share;
      await until(() => answeredBy.length + report.failed.length >= (round + 0.25) * share, 600_000);
      const [name, cause] = faults[round % faults.length];
      await cause();
      report.faults[name] = (report.faults[name] ?? 0) + 1;
      if (process.platform === 'linux') report.residentMb.push(boards[0].residentMb);
    }
    allowed = prompts;
  };

  try {
    await Promise.all(boards.map((board) => board.start(env)));
    await Promise.all([misbehave(), ...Array.from({ length: AT_ONCE }, askInTurn)]);
    for (const [id, device] of answeredBy.slice(-ASKED_AGAIN)) await client.ask(promptOf(id), { device, ...patience });
    for (const { body } of observer.finals()) if (!body.retryable) compare(body);
    return { ...report, answered: answeredBy.length, devices: [...new Set(answeredBy.map(([, by]) => by))].sort() };
  } finally {
    await Promise.all([client.close(), observer.close()]);
    for (const link of links) link.stop();
    await Promise.all([broker.stop(), ...boards.map((board) => board.kill())]);
    rmSync(folder, { recursive: true, force: true });
  }
}

async function loseAcknowledgements(link: LinkProxy): Promise<void> {
  link.deaf = true;
  await until(() => link.ignored.length > 0, 1000).catch(() => {});
  link.cut();
  link.deaf = false;
  link.ignored.length = 0;
}

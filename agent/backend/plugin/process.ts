/** A plugin's process: one call at a time, each with a deadline. Whatever it does wrong ends it with a BackendFault. */
import { type ChildProcess, spawn } from 'node:child_process';
import type { Socket } from 'node:net';
import { messageOf } from '../../errors.js';
import { BackendFault, type FaultKind } from '../fault.js';
import { decode, MalformedFrame } from './codec.js';
import { Deadline } from './deadline.js';
import { CHANNEL, encodeFrame, FrameSplitter, type Header, PROTOCOL_VERSION } from './frames.js';
import { BUSY, ERROR, type Message, OK, plainLine } from './messages.js';

/** Room in any reply for texts and counters, besides its data. */
const SMALL_REPLY_BYTES = 1 << 16;
const KEPT_OUTPUT_CHARACTERS = 4000;
const EXIT_MS = 5000;
/** After the channel closes, the exit status and the last words are still on their way. */
const LAST_WORDS_MS = 1000;

interface Call {
  readonly name: string;
  readonly mostBytes: number;
  readonly deadline: Deadline;
  busyWith?: string;
  accept(payload: Buffer): void;
  reject(fault: BackendFault): void;
}

export interface CallLimits {
  readonly ms: number;
  /** Of results or state in the reply. */
  readonly dataBytes?: number;
}

export class PluginProcess {
  private readonly child: ChildProcess;
  private readonly channel: Socket;
  private readonly splitter = new FrameSplitter(
    (header) => this.checkHeader(header),
    (header, payload) => this.receive(header, payload),
  );
  private calls = 0;
  private pending?: Call;
  private fault?: BackendFault;
  private printed = '';
  private exited = false;

  constructor(
    private readonly name: string,
    [command, ...args]: readonly string[],
    env: NodeJS.ProcessEnv,
  ) {
    // Its own process group: a terminal's Ctrl-C is for the agent alone, and a kill reaches the plugin's children.
    this.child = spawn(command, args, { env, detached: true, stdio: ['ignore', 'pipe', 'pipe', 'pipe'] });
    this.child.on('error', (error) => this.fail('crash', `could not be started (${error.message}); build it again`));
    this.child.on('close', () => this.reportEnd());
    this.child.on('exit', () => {
      this.killGroup();
      this.exited = true;
      this.awaitEnd();
    });
    const [stdout, stderr] = [this.child.stdout as Socket, this.child.stderr as Socket];
    for (const stream of [stdout, stderr]) stream.setEncoding('utf8').on('data', (text: string) => this.print(text));
    this.channel = this.child.stdio[CHANNEL] as Socket;
    this.channel.on('data', (chunk: Buffer) => this.read(chunk));
    this.channel.on('end', () => this.awaitEnd()).on('error', () => this.awaitEnd());
    // Only a call's deadline keeps the agent alive, so a process that is stuck in a driver never does.
    for (const handle of [this.child, stdout, stderr, this.channel]) handle.unref();
  }

  get pid(): number | undefined {
    return this.child.pid;
  }

  /** The end of what it wrote to stdout and stderr. */
  get output(): string {
    return this.printed;
  }

  call<Request, Reply>(message: Message<Request, Reply>, request: Request, limits: CallLimits): Promise<Reply> {
    return new Promise((resolve, reject) => {
      if (this.fault) throw this.fault;
      if (this.pending) throw new Error(`${this.name} was asked to ${message.name} during ${this.pending.name}`);
      this.calls = (this.calls % 0xffffffff) + 1;
      this.channel.write(encodeFrame(message.type, this.calls, message.request, request));
      this.pending = {
        name: message.name,
        mostBytes: SMALL_REPLY_BYTES + (limits.dataBytes ?? 0),
        deadline: new Deadline(limits.ms, (waitedMs) => this.reportHang(waitedMs)),
        accept: (payload) => resolve(decode(message.reply, payload)),
        reject,
      };
    });
  }

  /** Kills the process and does not wait: one that is stuck in a driver can outlive SIGKILL. */
  fail(kind: FaultKind, detail: string): BackendFault {
    this.fault ??= new BackendFault(this.name, kind, detail);
    this.killGroup();
    for (const stream of this.child.stdio) stream?.destroy();
    this.endCall()?.reject(this.fault);
    return this.fault;
  }

  /** Lets an idle plugin release its device and exit. */
  async close(): Promise<void> {
    if (!this.fault && !this.pending) {
      await new Promise<void>((resolve) => {
        const deadline = new Deadline(EXIT_MS, () => resolve());
        this.child.once('close', () => resolve(deadline.cancel()));
        this.channel.end();
      });
    }
    this.fail('error', 'is closed');
  }

  private killGroup(): void {
    // Once it has been reaped, its id may be another process's.
    if (this.exited || this.child.pid === undefined) return;
    try {
      process.kill(-this.child.pid, 'SIGKILL');
    } catch {
      // The group is already empty.
    }
  }

  private endCall(): Call | undefined {
    const call = this.pending;
    this.pending = undefined;
    call?.deadline.cancel();
    return call;
  }

  private print(text: string): void {
    this.printed = (this.printed + text).slice(-KEPT_OUTPUT_CHARACTERS);
    if (process.env.HEXLING_DEBUG) process.stderr.write(text);
  }

  private read(chunk: Buffer): void {
    try {
      this.splitter.push(chunk);
    } catch (error) {
      this.fail('malformed_frame', `sent a malformed frame${this.during()}: ${messageOf(error)}`);
    }
  }

  private checkHeader({ version, type, call, length }: Header): void {
    if (version !== PROTOCOL_VERSION) {
      const remedy =
        version < PROTOCOL_VERSION
          ? 'install a newer plugin; its author finds the upgrade step under "Plugins" in Hexling\'s CHANGELOG.md'
          : 'install the plugin that was built for this agent';
      throw this.fail('version', `speaks protocol ${version} and the agent ${PROTOCOL_VERSION}; ${remedy}`);
    }
    if (!this.pending || call !== this.calls) throw new MalformedFrame(`it answers call ${call}, which is not open`);
    if (type < OK.type || type > BUSY.type) throw new MalformedFrame(`${type} is no type of reply`);
    if (length > this.pending.mostBytes) {
      throw new MalformedFrame(`it claims ${length} bytes where at most ${this.pending.mostBytes} are due`);
    }
  }

  private receive({ type }: Header, payload: Buffer): void {
    const call = this.pending;
    if (!call) return;
    if (type === BUSY.type) {
      const { seconds, what } = decode(BUSY.payload, payload);
      call.busyWith = plainLine(what, 100);
      call.deadline.extend(seconds * 1000);
      return;
    }
    if (type === OK.type) call.accept(payload);
    else {
      const reason = decode(ERROR.payload, payload);
      call.reject(new BackendFault(this.name, 'error', `failed in ${call.name}: ${reason}`));
    }
    this.endCall();
  }

  private during(): string {
    if (!this.pending) return '';
    return ` in ${this.pending.name}${this.pending.busyWith ? ` (${this.pending.busyWith})` : ''}`;
  }

  private reportHang(waitedMs: number): void {
    const wait = `${(waitedMs / 1000).toFixed(1)} s`;
    if (this.splitter.inMidFrame) this.fail('malformed_frame', `cut a frame short${this.during()}: no more in ${wait}`);
    else this.fail('hang', `hung${this.during()}: no answer in ${wait}`);
  }

  private awaitEnd(): void {
    setTimeout(() => this.reportEnd(), LAST_WORDS_MS).unref();
  }

  private reportEnd(): void {
    const { exitCode, signalCode } = this.child;
    const exit = exitCode === null ? 'it closed its channel' : `exit status ${exitCode}`;
    const lastWords = plainLine(this.printed.trimEnd().split('\n').at(-1) ?? '', 200);
    const how = `${signalCode ? `signal ${signalCode}` : exit}${lastWords && `, last printing "${lastWords}"`}`;
    if (this.splitter.inMidFrame) this.fail('malformed_frame', `cut a frame short${this.during()}: ${how}`);
    else this.fail('crash', `crashed${this.during()}: ${how}`);
  }
}

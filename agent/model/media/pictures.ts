/** Pictures' sizes and pixels, from a thread that starts on demand and gives its memory back when it is idle. */
import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import { HexlingError } from '../../errors.js';
import { Mutex } from '../../util/mutex.js';
import { packagePath } from '../../util/package-path.js';
import { checkPicture, type Size } from './picture-file.js';
import type { Answer, Command } from './picture-thread.js';

/** What the thread settles at under a camera's frames or a phone's photos, with its garbage. */
export const DECODER_BYTES = 160e6;

const IDLE_MS = 60_000;

export class Pictures {
  private worker?: Worker;
  private idle?: NodeJS.Timeout;
  private readonly turn = new Mutex();

  /** The right way up, from the header alone. Rejects if the picture is too large to decode. */
  measure(file: Uint8Array, signal: AbortSignal): Promise<Size> {
    return this.ask({ file }, signal);
  }

  /** [row][column][red, green, blue]: the right way up, on white, and stretched to `size`. */
  decode(file: Uint8Array, size: Size, signal: AbortSignal): Promise<Uint8Array> {
    return this.ask({ file, size }, signal);
  }

  /** The next call starts another thread. */
  async stop(): Promise<void> {
    const { worker } = this;
    this.worker = undefined;
    clearTimeout(this.idle);
    await worker?.terminate();
  }

  private async ask<Value>({ file, size }: Command, signal: AbortSignal): Promise<Value> {
    checkPicture(file);
    const reply = await this.turn.take(async () => {
      signal.throwIfAborted();
      clearTimeout(this.idle);
      this.worker ??= new Worker(packagePath('dist/agent/model/media/picture-thread.js'), { execArgv: [] });
      // A copy, as `file` may be a view of a far larger buffer, which would be cloned whole.
      const copy = new Uint8Array(file);
      this.worker.postMessage({ file: copy, size }, [copy.buffer]);
      try {
        const [message]: Answer<Value>[] = await once(this.worker, 'message', { signal });
        if (message.isSwollen) await this.stop();
        else this.idle = setTimeout(() => void this.stop(), IDLE_MS).unref();
        return message;
      } catch (error) {
        await this.stop();
        throw signal.aborted ? signal.reason : error;
      }
    });
    if ('code' in reply) throw new HexlingError(reply.code, reply.message);
    return reply.value;
  }
}

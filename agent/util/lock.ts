/** A lock between processes. It is a listening socket, which the kernel frees however its process ends. */
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:net';

/** Resolves with the function that unlocks, or with undefined if another holds the lock. Writes nothing to disk. */
export async function tryLock(realPath: string): Promise<(() => void) | undefined> {
  const name = createHash('sha256').update(realPath).digest();
  // Only Linux has abstract sockets.
  const address =
    process.platform === 'linux'
      ? { path: `\0hexling-${name.toString('hex')}` }
      : { host: '127.0.0.1', port: 20_000 + (name.readUInt16BE() % 10_000) };
  const server = createServer((socket) => socket.destroy()).unref();
  try {
    await once(server.listen(address), 'listening');
    return () => void server.close();
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'EADDRINUSE') return undefined;
    throw error;
  }
}

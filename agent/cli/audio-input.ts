/** The recording that a command names: a file, or `-` for stdin. */
import { randomUUID } from 'node:crypto';
import { createReadStream, openSync, unlinkSync, writeFileSync } from 'node:fs';
import { stat } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { HexlingError, messageOf } from '../errors.js';
import { formatBytes, printNote } from './output.js';

/** Where `arecord` stops too. */
const MOST_PIPED_BYTES = 2 ** 31;

/** Into a file without a name, which goes with the process however that ends. */
async function spool(stream: AsyncIterable<Buffer>): Promise<string> {
  const path = join(tmpdir(), `hexling-${randomUUID()}`);
  const descriptor = openSync(path, 'wx+', 0o600);
  unlinkSync(path);
  // Ctrl-C is how a recorder is stopped, and it reaches the whole pipeline.
  const carryOn = (): void => printNote('Transcribing what has been recorded. Press Ctrl-C again to stop.');
  process.once('SIGINT', carryOn);
  try {
    let bytes = 0;
    for await (const piece of stream) {
      bytes += piece.length;
      if (bytes > MOST_PIPED_BYTES) throw new Error(`it is a pipe with more than ${formatBytes(MOST_PIPED_BYTES)}`);
      writeFileSync(descriptor, piece);
    }
  } finally {
    process.off('SIGINT', carryOn);
  }
  return `/dev/fd/${descriptor}`;
}

/** A regular file with the recording, whose header has been checked. */
export async function audioFileFrom(name: string): Promise<{ path: string }> {
  const { checkAudio } = await import('../model/media/audio.js');
  if (name === '-' && process.stdin.isTTY) throw new HexlingError('usage', 'stdin is a terminal; pipe a recording in');
  try {
    const isRegular = name !== '-' && (await stat(name)).isFile();
    const file = { path: isRegular ? name : await spool(name === '-' ? process.stdin : createReadStream(name)) };
    checkAudio(file);
    return file;
  } catch (error) {
    if (error instanceof HexlingError) throw error;
    throw new HexlingError('io_failed', `cannot read ${name} (${messageOf(error)}); give the path of an audio file`);
  }
}

/** `--image` and `--detail`: the pictures that a command names, as files or `-` for stdin. */
import { createReadStream } from 'node:fs';
import { type Command, Option } from 'commander';
import type { Image } from '../engine/types.js';
import { HexlingError, messageOf } from '../errors.js';
import { checkPicture } from '../model/media/picture-file.js';
import { MOST_MEDIA_BYTES } from '../protocol/media.js';
import { oneOf, repeated } from './options.js';
import { formatBytes } from './output.js';

export interface ImageFlags {
  readonly image?: string[];
  readonly detail?: Image['detail'];
}

export function addImageOptions(command: Command): Command {
  return command
    .option('--image <file>', 'a JPEG, PNG or WebP that goes before the text; - for stdin; may be repeated', repeated)
    .addOption(
      new Option('--detail <level>', 'low (the default), or high for more tokens and time an image').argParser(
        oneOf(['low', 'high']),
      ),
    );
}

/** As a stream, since a pipe or a device may never end. */
async function readPicture(name: string): Promise<Buffer> {
  const pieces: Buffer[] = [];
  let bytes = 0;
  for await (const piece of name === '-' ? process.stdin : createReadStream(name)) {
    pieces.push(piece);
    bytes += piece.length;
    if (bytes <= MOST_MEDIA_BYTES) continue;
    throw new HexlingError(
      'payload_too_large',
      `the picture has more than ${formatBytes(MOST_MEDIA_BYTES)}; scale it down`,
    );
  }
  const file = Buffer.concat(pieces);
  checkPicture(file);
  return file;
}

export async function imagesFrom({ image: names = [], detail }: ImageFlags): Promise<Image[]> {
  if (detail && names.length === 0) throw new HexlingError('usage', '--detail is for pictures; add --image');
  if (names.includes('-') && process.stdin.isTTY)
    throw new HexlingError('usage', 'stdin is a terminal; pipe a picture in');
  const images: Image[] = [];
  for (const name of names) {
    const data = await readPicture(name).catch((error: unknown) => {
      if (error instanceof HexlingError) throw new HexlingError(error.code, `${name}: ${error.message}`);
      throw new HexlingError('io_failed', `cannot read ${name} (${messageOf(error)}); give the path of a picture`);
    });
    images.push({ data, detail });
  }
  return images;
}

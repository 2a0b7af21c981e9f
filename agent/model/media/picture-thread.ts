/** The worker behind `Pictures`. libvips runs as WebAssembly, so a crafted file cannot reach the agent's memory. */
import { parentPort } from 'node:worker_threads';
import Vips from 'wasm-vips';
import { HexlingError } from '../../errors.js';
import { badPicture, checkPicture, checkPixels, type Size } from './picture-file.js';
import type { Reply } from './recording-thread.js';

/** Without a size it asks for the picture's own, and with one for its pixels at that size. */
export interface Command {
  readonly file: Uint8Array;
  readonly size?: Size;
}

/** WebAssembly's memory never shrinks, so a thread that `isSwollen` should be ended. */
export type Answer<Value> = Reply<Value> & { readonly isSwollen: boolean };

interface Header {
  readonly size: Size;
  readonly isHeldWhole: boolean;
}

/** Up to here, a picture that is held whole fits the decoder's share of memory. */
const USUAL_PIXELS = 4e6;
/** libjpeg's warnings about a file that has lost bytes and still has its end, as a USB camera's frame may. */
const LOST_DATA = /premature end|bad (Huffman|arithmetic) code|instead of RST/i;
/** EXIF's orientations from this one on turn the picture by a quarter. */
const FIRST_SIDEWAYS = 5;
const WHITE = [255, 255, 255];

/** It would print its warnings, of which cameras' files have many, into the agent's log. */
function silence(module: unknown): void {
  (module as { ENV: Record<string, string> }).ENV.VIPS_WARNING = '0';
}

const vips = await Vips({ dynamicLibraries: [], preRun: [silence] });
vips.concurrency(1);
vips.Cache.max(0);

/** Images are not garbage collected. `keep` has one deleted when `work` ends. */
function withImages<T>(work: (keep: (image: Vips.Image) => Vips.Image) => T): T {
  const images: Vips.Image[] = [];
  try {
    return work((image) => images[images.push(image) - 1]);
  } finally {
    for (const image of images) image.delete();
  }
}

function measure(file: Uint8Array): Header {
  return withImages((keep) => {
    const header = keep(vips.Image.newFromBuffer(file, 'access=sequential'));
    const field = (name: string): number => (header.getTypeof(name) ? header.getInt(name) : 0);
    const { width, height } = header;
    const size = field('orientation') >= FIRST_SIDEWAYS ? { width: height, height: width } : { width, height };
    const isHeldWhole = checkPicture(file) === 'WebP' || field('interlaced') + field('jpeg-multiscan') > 0;
    checkPixels(size, isHeldWhole);
    return { size, isHeldWhole };
  });
}

function scale(file: Uint8Array, { width, height }: Size, failOn: 'warning' | 'error'): Uint8Array {
  return withImages((keep) => {
    const options = { height, size: 'force', option_string: `fail_on=${failOn}` };
    const coloured = keep(keep(vips.Image.thumbnailBuffer(file, width, options)).colourspace('srgb'));
    const opaque = coloured.hasAlpha() ? keep(coloured.flatten({ background: WHITE })) : coloured;
    return opaque.writeToMemory() as Uint8Array;
  });
}

/** What a file lacks would be filled up with grey, and the model would describe that. Other warnings are harmless. */
function decode(file: Uint8Array, size: Size): Uint8Array {
  try {
    return scale(file, size, 'warning');
  } catch (error) {
    if (LOST_DATA.test(String((error as Error).message))) throw error;
    return scale(file, size, 'error');
  }
}

function obey({ file, size }: Command): Answer<Size | Uint8Array> {
  let isSwollen = false;
  try {
    const { size: own, isHeldWhole } = measure(file);
    if (!size) return { value: own, isSwollen };
    isSwollen = isHeldWhole && own.width * own.height > USUAL_PIXELS;
    return { value: decode(file, size), isSwollen };
  } catch (error) {
    const { code, message } = error instanceof HexlingError ? error : badPicture('is cut short or damaged');
    return { code, message, isSwollen };
  }
}

parentPort?.on('message', (command: Command) => parentPort?.postMessage(obey(command)));

// Pictures that are drawn from a formula, so that tests and oracles see the same pixels.
import { crc32, deflateSync } from 'node:zlib';

export type Colour = readonly [red: number, green: number, blue: number];
export type Painter = (x: number, y: number) => Colour;

export const [RED, GREEN, BLUE, WHITE]: Colour[] = [
  [220, 20, 20],
  [20, 170, 40],
  [20, 40, 220],
  [255, 255, 255],
];

function chunk(type: string, data: Uint8Array): Buffer {
  const body = Buffer.concat([Buffer.from(type), data]);
  const word = (value: number) => Buffer.from(Uint32Array.of(value).buffer).reverse();
  return Buffer.concat([word(data.length), body, word(crc32(body))]);
}

/** A PNG whose header claims this size, whatever `lines` holds. */
export function pngFile(width: number, height: number, lines: Uint8Array, interlaced = false): Buffer {
  const header = Buffer.from([0, 0, 0, 0, 0, 0, 0, 0, 8, 2, 0, 0, Number(interlaced)]);
  header.writeUInt32BE(width, 0);
  header.writeUInt32BE(height, 4);
  const chunks = [
    chunk('IHDR', header),
    chunk('IDAT', deflateSync(lines, { level: 1 })),
    chunk('IEND', Buffer.alloc(0)),
  ];
  return Buffer.concat([Buffer.from('\x89PNG\r\n\x1a\n', 'latin1'), ...chunks]);
}

export function png(width: number, height: number, paint: Painter): Buffer {
  const lines = new Uint8Array(height * (1 + 3 * width));
  for (let y = 0; y < height; y++)
    for (let x = 0; x < width; x++) lines.set(paint(x, y), y * (1 + 3 * width) + 1 + 3 * x);
  return pngFile(width, height, lines);
}

/** No two patches are alike, and no two seeds. */
export function waves(width: number, height: number, seed = 0): Buffer {
  const level = (angle: number) => Math.round(127 + 120 * Math.sin(angle + seed));
  return png(width, height, (x, y) => [level(x / 11 + y / 29), level((x * y) / 1700), level(y / 7 - x / 43)]);
}

export function disc(width: number, height: number, colour: Colour): Buffer {
  const radius = Math.min(width, height) / 3;
  return png(width, height, (x, y) => (Math.hypot(x - width / 2, y - height / 2) < radius ? colour : WHITE));
}

/** What a vision tower is given to find its peaks: a scene with what cameras see, from flat glare to dark noise. */
import { noise } from '../../backend/self-test-layers.js';
import { layoutOf, type Tile } from '../../model/vision/layout.js';
import { Patches } from '../../model/vision/patches.js';
import { CHANNELS, type Tower } from '../../model/vision/tower.js';
import { everyRow } from '../batch.js';
import type { Course } from './samples.js';

const FRAME = { width: 640, height: 480 };
const CELLS_A_SIDE = 4;

type Pattern = (x: number, y: number, channel: number, grain: number) => number;

/** From 0 to 1, at a pixel. `grain` is noise from -1 to 1. */
const PATTERNS: readonly Pattern[] = [
  () => 1,
  (x, y, channel) => 0.5 + 0.5 * Math.sin(x / 40 + y / 25 + 2 * channel),
  (x, y) => ((x >> 3) + (y >> 3)) % 2,
  (_x, _y, _channel, grain) => 0.5 + 0.5 * grain,
  (x, y, channel) => Number(Math.hypot((x % 64) - 32, (y % 64) - 32) < 24 === (channel === (x >> 6) % CHANNELS)),
  () => 0,
  (x, y) => Number(y % 12 > 7 || (x * 7 + y * (x >> 3)) % 5 > 1),
  (_x, _y, _channel, grain) => 0.08 + 0.05 * grain,
  (_x, y, channel, grain) => 0.3 + 0.2 * channel + y / 2000 + 0.02 * grain,
];

function scene({ width, height }: Tile): Uint8Array {
  const pixels = Uint8ClampedArray.from(noise(width * height * CHANNELS, 0), (grain, at) => {
    const pixel = Math.floor(at / CHANNELS);
    const [x, y] = [pixel % width, Math.floor(pixel / width)];
    const cell = Math.floor((CELLS_A_SIDE * y) / height) * CELLS_A_SIDE + Math.floor((CELLS_A_SIDE * x) / width);
    return 255 * PATTERNS[cell % PATTERNS.length](x, y, at % CHANNELS, grain);
  });
  return new Uint8Array(pixels.buffer);
}

export function samplePatches(tower: Tower): Patches {
  const [tile] = layoutOf(tower, FRAME, 'low').views[0].tiles;
  return new Patches(tower, tile, { pixels: scene(tile), width: tile.width });
}

export function pictureCourse(tower: Tower): Course {
  const patches = samplePatches(tower);
  return {
    length: patches.count,
    async run(through, lastId) {
      let input = patches.values(0, patches.count);
      for (const layer of tower.layers.slice(0, lastId + 1)) {
        const count = input.length / layer.inputWidth;
        const coordinates = count === patches.count ? patches.coordinates : undefined;
        input = await through(layer, { positions: everyRow(count), tokens: new Int32Array(count), coordinates, input });
        if (layer.id === 0) patches.addPositions(input, 0);
      }
    },
  };
}

/** A tile's pixels as the rows that a tower takes, and the positions that are added to them. */
import { AXES } from '../ops.js';
import type { Tile } from './layout.js';
import { CHANNELS, type Tower } from './tower.js';

export class Patches {
  readonly count: number;
  /** [patch][0, row, column], for RoPE. The patches that become one token are adjacent. */
  readonly coordinates: Int32Array;
  private readonly rows: number;
  private readonly columns: number;

  constructor(
    private readonly tower: Tower,
    private readonly tile: Tile,
    /** Of the view that the tile is cut from. */
    private readonly view: { readonly pixels: Uint8Array; readonly width: number },
  ) {
    const { patch, merge } = tower;
    [this.rows, this.columns] = [tile.height / patch, tile.width / patch];
    this.count = this.rows * this.columns;
    this.coordinates = new Int32Array(this.count * AXES);
    const tokensAcross = this.columns / merge;
    for (let index = 0; index < this.count; index++) {
      const [token, within] = [Math.floor(index / merge ** 2), index % merge ** 2];
      this.coordinates[index * AXES + 1] = Math.floor(token / tokensAcross) * merge + Math.floor(within / merge);
      this.coordinates[index * AXES + 2] = (token % tokensAcross) * merge + (within % merge);
    }
  }

  /** [patch][channel][y][x], normalized. */
  values(first: number, count: number): Float32Array {
    const { patch, mean, deviation } = this.tower;
    const { pixels, width } = this.view;
    const values = new Float32Array(count * CHANNELS * patch ** 2);
    for (let index = first, to = 0; index < first + count; index++) {
      const top = this.tile.top + this.coordinates[index * AXES + 1] * patch;
      const left = this.tile.left + this.coordinates[index * AXES + 2] * patch;
      for (let channel = 0; channel < CHANNELS; channel++) {
        const [scale, shift] = [1 / (255 * deviation[channel]), mean[channel] / deviation[channel]];
        for (let y = top; y < top + patch; y++) {
          for (let x = left; x < left + patch; x++)
            values[to++] = pixels[(y * width + x) * CHANNELS + channel] * scale - shift;
        }
      }
    }
    return values;
  }

  /** To the embeddings of the patches from `first` on. The table is stretched bilinearly, corner to corner. */
  addPositions(embedded: Float32Array, first: number): void {
    const { positions, side, width } = this.tower;
    const between = (at: number, length: number): [before: number, share: number] => {
      const place = (at * (side - 1)) / Math.max(1, length - 1);
      const before = Math.min(Math.floor(place), side - 2);
      return [before, place - before];
    };
    for (let index = first, to = 0; to < embedded.length; index++) {
      const [row, down] = between(this.coordinates[index * AXES + 1], this.rows);
      const [column, right] = between(this.coordinates[index * AXES + 2], this.columns);
      const above = (row * side + column) * width;
      const below = above + side * width;
      for (let i = 0; i < width; i++) {
        const upper = (1 - right) * positions[above + i] + right * positions[above + width + i];
        const lower = (1 - right) * positions[below + i] + right * positions[below + width + i];
        embedded[to++] += (1 - down) * upper + down * lower;
      }
    }
  }
}

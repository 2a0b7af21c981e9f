/** How a picture of some size is scaled and cut for a tower, and what stands for it in the prompt. */
import type { Size } from '../media/picture-file.js';
import type { Tower } from './tower.js';

export type Detail = 'low' | 'high';

/** A part of a scaled picture that goes through the tower by itself. */
export interface Tile extends Size {
  readonly left: number;
  readonly top: number;
}

/** The picture at one size, and the tiles that are cut from it. */
export interface View extends Size {
  readonly tiles: readonly Tile[];
}

export interface Layout {
  readonly views: readonly View[];
  /** In place of the template's placeholder: text, with a number for each tile's count of rows. */
  readonly spelling: readonly (string | number)[];
  /** In tokens, where the model gives a picture's rows positions on a grid. */
  readonly grid?: Size;
}

type Shape = Pick<Tower, 'kind' | 'patch' | 'merge' | 'side' | 'longestSide'>;

/** For a tower that takes any size. A frame of 640 × 480 has 300. The least is the least that Qwen was trained on. */
export const TOKENS = { least: 64, low: 320, high: 1024 } as const;

/** SmolVLM has tokens to name this many rows and columns. */
const MOST_TILES_A_SIDE = 6;
const AROUND = '<fake_token_around_image>';

const whole = (size: Size): View => ({ ...size, tiles: [{ ...size, left: 0, top: 0 }] });

/** As Python rounds. */
function roundHalfToEven(value: number): number {
  return value % 1 === 0.5 ? 2 * Math.round(value / 2) : Math.round(value);
}

function gridOf({ width, height }: Size, unit: number, most: number): Size {
  const scaled = (scale: number, round: (side: number) => number): Size => ({
    width: Math.max(1, round((width * scale) / unit)),
    height: Math.max(1, round((height * scale) / unit)),
  });
  const scaleFor = (tokens: number): number => Math.sqrt((tokens * unit * unit) / (width * height));
  let grid = scaled(1, roundHalfToEven);
  if (grid.width * grid.height > most) grid = scaled(scaleFor(most), Math.floor);
  else if (grid.width * grid.height < TOKENS.least) grid = scaled(scaleFor(TOKENS.least), Math.ceil);
  // A strip whose short side was raised to one token.
  return { width: Math.min(most, grid.width), height: Math.min(most, grid.height) };
}

/** One tile, in the picture's own proportions. */
function qwenLayout({ patch, merge }: Shape, size: Size, detail: Detail): Layout {
  const unit = patch * merge;
  const grid = gridOf(size, unit, TOKENS[detail]);
  const view = whole({ width: grid.width * unit, height: grid.height * unit });
  return { views: [view], spelling: [grid.width * grid.height], grid };
}

/** The whole picture in one square, and before it under `high` as many squares as it has pixels for. */
function smolLayout({ patch, merge, side, longestSide }: Shape, size: Size, detail: Detail): Layout {
  const [pixels, tokens] = [side * patch, (side / merge) ** 2];
  const square = { width: pixels, height: pixels };
  const overview = [`${AROUND}<global-img>`, tokens, AROUND];
  const longer = Math.max(size.width, size.height);
  const most = Math.min(MOST_TILES_A_SIDE, Math.ceil(Math.min(longer, longestSide) / pixels));
  if (detail === 'low' || most === 1) return { views: [whole(square)], spelling: overview };

  const [columns, rows] = [size.width, size.height].map((length) => Math.ceil((most * length) / longer));
  const tiles: Tile[] = [];
  const spelling: (string | number)[] = [];
  for (let row = 0; row < rows; row++) {
    for (let column = 0; column < columns; column++) {
      tiles.push({ ...square, left: column * pixels, top: row * pixels });
      spelling.push(`${AROUND}<row_${row + 1}_col_${column + 1}>`, tokens);
    }
    spelling.push(row < rows - 1 ? '\n' : '\n\n');
  }
  const tiled = { width: columns * pixels, height: rows * pixels, tiles };
  return { views: [tiled, whole(square)], spelling: [...spelling, ...overview] };
}

export function layoutOf(tower: Shape, size: Size, detail: Detail): Layout {
  return (tower.kind === 'idefics3' ? smolLayout : qwenLayout)(tower, size, detail);
}

/** The most patches in one tile. */
export function mostPatches({ kind, merge, side }: Shape, detail: Detail): number {
  return kind === 'idefics3' ? side ** 2 : TOKENS[detail] * merge ** 2;
}

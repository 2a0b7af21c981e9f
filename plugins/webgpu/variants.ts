/** The shapes of the matrix kernels, by the names that HEXLING_WEBGPU_VARIANT takes. */
import { HexlingError } from '../../agent/errors.js';

/** A work-group computes `rows` × `tokens` results, and each of its lanes `laneRows` × `laneTokens`. */
export interface Tile {
  readonly rows: number;
  readonly tokens: number;
  readonly laneRows: number;
  readonly laneTokens: number;
  /** Cells of 32 columns that an int8 tile holds at once. */
  readonly depth: number;
  /** The same with subgroups. At 2, Turnip spills registers for every type. */
  readonly subgroupDepth: number;
  /** Of a float tile's 8 steps through a cell, how many are unrolled. */
  readonly floatDepth: number;
}

/** A work-group of `lanes` computes `rows` results for each token. A lane works on `laneRows` of them. */
export interface Matvec {
  readonly lanes: number;
  readonly rows: number;
  readonly laneRows: number;
  /** Cells of a row that a lane has in flight, for a single token. */
  readonly depth: number;
}

export interface Variant {
  readonly name: string;
  readonly tile: Tile;
  readonly matvec: Matvec;
  /** The lanes of an int8 tile pass activations to each other, in place of each reading them. */
  readonly subgroups: boolean;
}

const TILES: Readonly<Record<string, Tile>> = {
  tile4x4: { rows: 64, tokens: 64, laneRows: 4, laneTokens: 4, depth: 2, subgroupDepth: 1, floatDepth: 1 },
  tile4x8: { rows: 64, tokens: 64, laneRows: 4, laneTokens: 8, depth: 2, subgroupDepth: 2, floatDepth: 8 },
};

const MATVECS: Readonly<Record<string, Matvec>> = {
  matvec128: { lanes: 128, rows: 16, laneRows: 1, depth: 1 },
  matvec256: { lanes: 256, rows: 8, laneRows: 2, depth: 2 },
};

const SUBGROUPS = 'subgroups';
/** A subgroup must hold as many lanes as a lane has tokens. */
const SHARING_LANES = 8;

export function variantNames({ features, info }: GPUAdapter): string[] {
  const hasSubgroups = features.has('subgroups') && (info.subgroupMinSize ?? 0) >= SHARING_LANES;
  return [...Object.keys(TILES), ...Object.keys(MATVECS), ...(hasSubgroups ? [SUBGROUPS] : [])];
}

export function chooseVariant(adapter: GPUAdapter, written = process.env.HEXLING_WEBGPU_VARIANT ?? ''): Variant {
  const names = written
    .split(',')
    .map((name) => name.trim())
    .filter(Boolean);
  const offered = variantNames(adapter);
  const unknown = names.find((name) => !offered.includes(name));
  if (unknown) {
    throw new HexlingError('usage', `HEXLING_WEBGPU_VARIANT names "${unknown}"; this GPU has ${offered.join(', ')}`);
  }
  // The larger shapes were the fastest on an H100. Elsewhere nothing is measured, and the smaller need fewer registers.
  const defaults = adapter.info.vendor === 'nvidia' ? ['tile4x8', 'matvec256'] : ['tile4x4', 'matvec128'];
  const [tile, matvec] = [TILES, MATVECS].map(
    (kind, index) => names.findLast((name) => name in kind) ?? defaults[index],
  );
  const subgroups = names.includes(SUBGROUPS);
  const name = [tile, matvec, ...(subgroups ? [SUBGROUPS] : [])].join();
  return { name, tile: TILES[tile], matvec: MATVECS[matvec], subgroups };
}

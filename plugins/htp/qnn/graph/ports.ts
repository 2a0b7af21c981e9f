/** The names of a graph's inputs and outputs. */
export const PORTS = {
  input: 'input',
  output: 'output',
  /** 0 where a row sees a position, and −1 where it does not. */
  mask: (view: number) => `mask_${view}`,
  headRows: 'head_rows',
  /** For each row, its largest magnitude in each watched value. The rows of `headRows` have their own. */
  watched: 'watched',
  headWatched: 'head_watched',
  side: (op: number) => `side_${op}`,
  cosines: (rotation: number) => `cosines_${rotation}`,
  sines: (rotation: number) => `sines_${rotation}`,
  /** A part of a layer's cache, and these rows' additions to it. */
  past: (layerId: number, part: number) => `past_${layerId}_${part}`,
  fresh: (layerId: number, part: number) => `fresh_${layerId}_${part}`,
  /** A convolution's inputs: those before these rows, and these rows' own. */
  earlier: (conv: number) => `earlier_${conv}`,
  latest: (conv: number) => `latest_${conv}`,
} as const;

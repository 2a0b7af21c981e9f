/** The PLACEMENT notation, and the splits that follow from it. */
import { KIND_PATTERN } from '../backend/names.js';
import { HexlingError } from '../errors.js';
import type { Layer } from '../model/ops.js';

/** The back end of each layer, by the layer's id. */
export type PhasePlacement = readonly string[];

/** Layers `first` to `last` (ids, inclusive) on one back end. */
export interface Split {
  readonly backend: string;
  readonly first: number;
  readonly last: number;
}

/** A block's number, or one of the model's two ends. */
export type LayerName = number | 'embed' | 'head';

export interface PlacementItem {
  readonly backend: string;
  /** Without one, the back end takes all that it can run. */
  readonly range?: readonly [LayerName, LayerName];
}

const LAST_SESSION = 15;
const FORM = 'write auto, a back end, or ranges such as htp:0-11,htp.1:12-27,opencl:head';

export function placementError(message: string, cause?: unknown): HexlingError {
  return new HexlingError('invalid_placement', message, { cause });
}

function parseLayerName(text: string): LayerName | undefined {
  if (text === 'embed' || text === 'head') return text;
  return /^\d{1,6}$/.test(text) ? Number(text) : undefined;
}

function rank(name: LayerName): number {
  return name === 'embed' ? -1 : name === 'head' ? Number.MAX_SAFE_INTEGER : name;
}

function parseItem(text: string): PlacementItem {
  const refuse = (why: string) => placementError(`${JSON.stringify(text.trim().slice(0, 60))} in the placement ${why}`);
  const [name, rangeText, extra] = text.split(':').map((part) => part.trim().toLowerCase());
  const [, kind = '', session = '0'] = name.match(/^([^.]*)(?:\.(\d+))?$/) ?? [];
  if (!KIND_PATTERN.test(kind) || extra !== undefined) throw refuse(`does not start with a back end; ${FORM}`);
  if (kind === 'auto') throw refuse('cannot have a range or other items beside it; write auto alone');
  const lastSession = kind === 'cpu' ? 0 : LAST_SESSION;
  if (Number(session) > lastSession) throw refuse(`names too high a session; the last of ${kind} is ${lastSession}`);
  const backend = Number(session) === 0 ? kind : `${kind}.${Number(session)}`;
  if (rangeText === undefined) return { backend };

  const ends = rangeText.split('-').map((end) => parseLayerName(end.trim()));
  const [first, last] = [ends[0], ends[ends.length - 1]];
  if (first === undefined || last === undefined || ends.length > 2) {
    throw refuse('has no valid range; write a block number, embed, head, or two of them as in 0-11');
  }
  if (rank(first) > rank(last)) throw refuse(`runs backwards; write ${backend}:${last}-${first}`);
  return { backend, range: [first, last] };
}

/** Checks all that can be checked without a model. */
export function parsePlacement(text: string): 'auto' | PlacementItem[] {
  if (text.trim().toLowerCase() === 'auto') return 'auto';
  const items = text.split(',').map(parseItem);
  const ranges = items.flatMap(({ range }) => (range ? [range] : [])).sort((a, b) => rank(a[0]) - rank(b[0]));
  const overlap = ranges.find(([first], index) => index > 0 && rank(first) <= rank(ranges[index - 1][1]));
  if (overlap) throw placementError(`the placement names layer ${overlap[0]} twice; give each layer one back end`);
  return items;
}

export function layerId(name: LayerName, layers: readonly Layer[]): number {
  const layer = layers.find((each) => each.name === String(name));
  if (layer) return layer.id;
  const known = `embed, 0-${layers.length - 3} and head`;
  throw placementError(`the placement names layer ${name}, but this model has ${known}; shorten the range`);
}

export function splitsOf(placement: PhasePlacement): Split[] {
  const splits: Split[] = [];
  for (const [id, backend] of placement.entries()) {
    const first = placement[id - 1] === backend ? splits.pop()?.first : undefined;
    splits.push({ backend, first: first ?? id, last: id });
  }
  return splits;
}

/** The two ends always stand alone, so that a range is two numbers: `cpu:embed,htp:0-27,cpu:head`. */
export function formatSplits(splits: readonly Split[], layers: readonly Layer[]): string {
  const head = layers.length - 1;
  return splits
    .flatMap(({ backend, first, last }) => {
      const [from, to] = [Math.max(first, 1), Math.min(last, head - 1)];
      const blocks = from < to ? `${layers[from].name}-${layers[to].name}` : from === to && layers[from].name;
      return [first === 0 && layers[0].name, blocks, last === head && layers[head].name].flatMap((range) =>
        range ? `${backend}:${range}` : [],
      );
    })
    .join(',');
}

export function formatPlacement(placement: PhasePlacement, layers: readonly Layer[]): string {
  return formatSplits(splitsOf(placement), layers);
}

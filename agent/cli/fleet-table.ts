/** The text of `fleet`. Every cell is a device's word, so each is made harmless and cut short. */
import type { DeviceRow } from '../operator/fleet/view.js';
import { formatTable, oneLine } from './output.js';

export const FILTERS = {
  lost: (row: DeviceRow): boolean => row.state === 'lost' || row.state === 'silent',
  behind: (row: DeviceRow): boolean => row.behind.length > 0,
  fallback: (row: DeviceRow): boolean => row.fallback.length > 0,
};

export type Filter = keyof typeof FILTERS;

const HEADER = ['DEVICE', 'STATE', 'HEARD', 'MODEL', 'VERSION', 'SHA256', 'PLACEMENT', '°C', 'TOK/S', 'NOTES'];
const NUMBER_COLUMNS = [2, 7, 8];
const STATES = ['ready', 'paused', 'drained', 'starting', 'stopped', 'silent', 'lost'] as const;
const TIME_UNITS = Object.entries({ d: 86_400, h: 3600, m: 60 });

/** Those that any of the filters matches; with none, all. */
export function selectRows(rows: readonly DeviceRow[], filters: readonly Filter[]): DeviceRow[] {
  return rows.filter((row) => filters.length === 0 || filters.some((name) => FILTERS[name](row)));
}

function cut(text: string, most: number): string {
  const characters = [...text.slice(0, 2 * most + 1)];
  return characters.length > most ? `${characters.slice(0, most - 1).join('')}…` : text;
}

/** A device is ready only if it takes prompts. */
function stateOf({ state, drained, paused, thermal }: DeviceRow): (typeof STATES)[number] {
  if (state !== 'ready') return state;
  if (drained) return 'drained';
  return paused || thermal === 'paused' ? 'paused' : state;
}

function ageOf(seconds: number): string {
  const [unit, length] = TIME_UNITS.find(([, each]) => seconds >= 2 * each) ?? ['s', 1];
  return `${Math.floor(seconds / length)}${unit}`;
}

function notesOf(row: DeviceRow): string[] {
  const heat = row.state === 'ready' && row.thermal && row.thermal !== 'normal' ? [`${row.thermal} by heat`] : [];
  const pause = stateOf(row) === 'paused' && row.paused && row.thermal !== 'paused' ? [row.paused.split('. ')[0]] : [];
  const limits = Object.entries(row.limits).map(([key, value]) => `${key} at most ${value}`);
  const others = row.models.length > 1 ? [`also has ${row.models.slice(1).join(', ')}`] : [];
  const deaf =
    row.unsubscribed.length > 0 ? [`the broker refuses ${row.unsubscribed.length} of its subscriptions`] : [];
  return [...deaf, ...row.behind, ...row.fallback, ...heat, ...pause, ...row.pins, ...limits, ...others];
}

function cellsOf(row: DeviceRow): string[] {
  const cell = (text: string | null, most: number): string => cut(oneLine(text ?? '-'), most);
  return [
    cell(row.device, 64),
    stateOf(row),
    row.heard_seconds_ago === null ? '-' : ageOf(row.heard_seconds_ago),
    cell(row.model, 32),
    String(row.model_version ?? '-'),
    cell(row.model_sha256?.slice(0, 8) ?? null, 8),
    cell(row.placement, 40),
    row.celsius?.toFixed(0) ?? '-',
    row.decode_tps?.toFixed(1) ?? '-',
    cell(notesOf(row).join('; '), 240),
  ];
}

export function tableLines(rows: readonly DeviceRow[]): string[] {
  return rows.length > 0 ? formatTable([HEADER, ...rows.map(cellsOf)], NUMBER_COLUMNS).split('\n') : [];
}

export function summaryOf(rows: readonly DeviceRow[]): string {
  const inState = (state: string): number => rows.filter((row) => stateOf(row) === state).length;
  const counts = [
    ...STATES.map((state) => [inState(state), state]),
    [rows.filter(FILTERS.behind).length, 'behind'],
    [rows.filter(FILTERS.fallback).length, 'fallen back'],
  ].flatMap(([count, name]) => (count ? `${count} ${name}` : []));
  return `${rows.length} device${rows.length === 1 ? '' : 's'}${counts.length > 0 ? `: ${counts.join(', ')}` : ''}`;
}

/** One screen of at most `height` lines. If not every device fits, those with something amiss come first. */
export function screenLines(rows: readonly DeviceRow[], filters: readonly Filter[], height: number): string[] {
  const selected = selectRows(rows, filters);
  const room = Math.max(0, height - 2);
  if (selected.length <= room) return [summaryOf(rows), ...tableLines(selected)];
  const isWell = (row: DeviceRow): number => Number(!Object.values(FILTERS).some((matches) => matches(row)));
  const shown = selected.toSorted((a, b) => isWell(a) - isWell(b)).slice(0, Math.max(0, room - 1));
  const rest = `${selected.length - shown.length} more; --once lists them all`;
  return [summaryOf(rows), ...tableLines(shown), rest].slice(0, height);
}

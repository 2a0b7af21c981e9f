/**
 * The journal on disk: JSON lines, each with a checksum. The first line says how much of the file has been flushed,
 * which tells a file that was cut from a last write that a power cut tore.
 */
import { open, readFile } from 'node:fs/promises';
import { crc32 } from 'node:zlib';
import { isRecord, parseOrNothing } from '../util/values.js';
import { writeFileAtomically } from './atomic-file.js';
import { unlessMissing } from './set-aside.js';

export type JournalRecord = Record<string, unknown>;

export interface JournalContents {
  readonly records: JournalRecord[];
  /** Where to append. Undefined if the file must be written anew first. */
  readonly end?: number;
  /** What is wrong with the file. */
  readonly damage?: string;
}

const FORMAT = 2;
const SEAL_START = '{"crc":"';

const sealOf = (rest: string | Buffer): string => `${SEAL_START}${crc32(rest).toString(16).padStart(8, '0')}",`;
const SEAL_BYTES = sealOf('').length;

function lineOf(record: object): string {
  const rest = JSON.stringify(record).slice(1);
  return `${sealOf(rest)}${rest}\n`;
}

// Of one size, so that it can be overwritten in place.
const headingOf = (flushed: number): string => lineOf({ format: FORMAT, flushed: `${flushed}`.padStart(12, '0') });

function recordOf(json: string): JournalRecord | undefined {
  const value = parseOrNothing(json);
  return isRecord(value) ? value : undefined;
}

function unseal(line: Buffer): JournalRecord | undefined {
  const rest = line.subarray(SEAL_BYTES);
  return line.toString('latin1', 0, SEAL_BYTES) === sealOf(rest) ? recordOf(`{${rest}`) : undefined;
}

/**
 * Rejects if the file cannot be read, or has an unknown format.
 * Format 1 has no checksums, so `isSound` judges its records.
 */
export async function readJournal(path: string, isSound: (record: JournalRecord) => boolean): Promise<JournalContents> {
  const bytes = await readFile(path).catch(unlessMissing);
  if (!bytes) return { records: [] };
  const lines = [...bytes.toString('latin1').matchAll(/[^\n\0]+/g)].map(({ index, 0: text }) => ({
    start: index,
    line: bytes.subarray(index, index + text.length),
    sealed: text.startsWith(SEAL_START),
  }));
  if (lines.length === 0) return { records: [], damage: 'it is blank' };

  const hasSeals = lines.some(({ sealed }) => sealed);
  const records = lines.map(({ line }) => (hasSeals ? unseal(line) : recordOf(`${line}`)));
  const { format, flushed } = records[0] ?? {};
  if (format !== undefined && format !== (hasSeals ? FORMAT : 1)) {
    throw new Error(`it has format ${format}, and this version reads 1 and ${FORMAT}`);
  }
  // Nobody was told of what lies beyond the flushed part.
  if (!records.at(-1) && lines[lines.length - 1].start >= Number(flushed)) records.pop();
  const body = records.slice(format === undefined ? 0 : 1);
  const sound = body.filter((record): record is JournalRecord => !!record && (hasSeals || isSound(record)));
  const last = lines[records.length - 1];
  const end = last.start + last.line.length + 1;

  const damaged = body.length - sound.length;
  if (damaged > 0) return { records: sound, damage: `${damaged} of its ${records.length} lines cannot be read` };
  // Zeros may cover whole lines, and leave those around them intact.
  const hasHole = bytes.subarray(0, hasSeals ? Math.min(end - 1, Number(flushed)) : last.start).includes(0);
  if (format === undefined || end < Number(flushed) || hasHole)
    return { records: sound, damage: 'a part of it is missing' };
  return { records: sound, end: hasSeals && bytes[end - 1] === 0x0a ? end : undefined };
}

/** Resolves with the file's end. */
export async function writeJournal(path: string, records: readonly object[]): Promise<number> {
  const body = records.map(lineOf).join('');
  const end = headingOf(0).length + Buffer.byteLength(body);
  await writeFileAtomically(path, [headingOf(end), body]);
  return end;
}

export interface Appending {
  readonly flush: boolean;
  /** Fail unless the disk takes this many bytes more. */
  readonly spareBytes?: number;
}

/** Resolves with the new end, or with undefined if the file has gone or shrunk. A failure leaves it as it was. */
export async function appendToJournal(
  path: string,
  end: number,
  records: readonly object[],
  { flush, spareBytes = 0 }: Appending,
): Promise<number | undefined> {
  const file = await open(path, 'r+').catch(unlessMissing);
  if (!file) return undefined;
  try {
    const { size } = await file.stat();
    if (size < end) return undefined;
    const bytes = Buffer.from(records.map(lineOf).join('') + '\n'.repeat(spareBytes));
    const newEnd = end + bytes.length - spareBytes;
    // On a disk that fills, a write ends early with no error. The next one has it.
    for (let done = 0; done < bytes.length; ) done += (await file.write(bytes, done, null, end + done)).bytesWritten;
    if (spareBytes > 0 || size > newEnd) await file.truncate(newEnd);
    if (flush) {
      await file.datasync();
      // After the flush, so that it never claims too much.
      await file.write(headingOf(newEnd), 0).catch(() => {});
    }
    return newEnd;
  } catch (error) {
    await file.truncate(end).catch(() => {});
    throw error;
  } finally {
    await file.close();
  }
}

/** The versions that a record had accepted, as far as its unreadable copies still show them. */
import { z } from 'zod';

const floorSchema = z.object({ version: z.int(), signed_by: z.string().optional() });

/** By target. Only what stops a replay, so that the records of other releases pass. */
export const floorsSchema = z.record(z.string(), floorSchema);

export type Floor = z.output<typeof floorSchema>;

export function highestFloors(copies: readonly Record<string, Floor>[]): Map<string, Floor> {
  return new Map(copies.flatMap((copy) => Object.entries(copy)).sort(([, a], [, b]) => a.version - b.version));
}

export function describeFloors(floors: ReadonlyMap<string, Floor>, kind: string): string {
  const unguarded = `the first ${kind} is taken at any version, even an old one.`;
  if (floors.size === 0) return `No accepted version could be read from it, so on each target ${unguarded}`;
  const known = [...floors].map(([target, { version }]) => `${version} on ${target}`).join(', ');
  return `Versions below ${known} stay refused. On other targets ${unguarded}`;
}

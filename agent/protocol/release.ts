/** The signed body on `TARGET/agent`: a release of the agent. */
import { z } from 'zod';
import { heading, sha256Field, sourcedSchema } from './manifest.js';

/** Its `name` is the release's version, and its `size` and `sha256` are the archive's. */
export const releaseSchema = sourcedSchema.extend({
  /** A hash of the unpacked files, by which they are checked at every start. */
  tree: sha256Field,
  unpacked_size: z.int().positive(),
});

export const releaseMessageSchema = z.discriminatedUnion('withdrawn', [
  releaseSchema.extend({
    ...heading,
    withdrawn: z.literal(false).optional(),
    /** It may be older than the release that runs. */
    rollback: z.boolean().optional(),
  }),
  z.object({ ...heading, withdrawn: z.literal(true) }),
]);

export type AgentRelease = z.output<typeof releaseSchema>;

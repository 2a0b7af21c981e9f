/** The models that can be named without a path: models/catalog.json. */
import { readFileSync } from 'node:fs';
import { z } from 'zod';
import { packagePath } from '../util/package-path.js';

const entrySchema = z.strictObject({
  name: z.string(),
  repository: z.string(),
  quant: z.string(),
  /** The GGUF file that `quant` selects; absent where the repository has safetensors, which are converted. */
  file: z.string().optional(),
  family: z.string(),
  license: z.string(),
  file_mb: z.number(),
  /** An estimate for a context of 4,096 tokens. */
  memory_mb: z.number(),
  about: z.string(),
});

export type CatalogEntry = z.infer<typeof entrySchema>;

export function readCatalog(): CatalogEntry[] {
  const schema = z.object({ format: z.literal(1), models: z.array(entrySchema) });
  return schema.parse(JSON.parse(readFileSync(packagePath('models/catalog.json'), 'utf8'))).models;
}

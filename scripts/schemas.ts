/** Writes the AsyncAPI document and the JSON Schemas into docs/schemas/, and the tables of keys and flags into docs/. */
import { execFileSync } from 'node:child_process';
import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { packagePath } from '../agent/util/package-path.js';
import { generatedPages } from './reference/pages.js';
import { schemaDocuments } from './schemas/documents.js';

const folder = packagePath('docs/schemas');
const documents = schemaDocuments();
rmSync(folder, { recursive: true, force: true });
mkdirSync(folder);
for (const [name, document] of Object.entries(documents)) {
  writeFileSync(join(folder, name), JSON.stringify(document, null, 2));
}
execFileSync(packagePath('node_modules/.bin/biome'), ['format', '--write', folder], { stdio: [0, 2, 2] });
for (const [path, text] of Object.entries(await generatedPages())) writeFileSync(packagePath(path), text);

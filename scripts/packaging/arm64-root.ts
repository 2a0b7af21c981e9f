/** Debian's arm64 Node, to be run under qemu-user. */
import { join } from 'node:path';
import { packagePath } from '../../agent/util/package-path.js';
import { makeDebianRoot } from './debian-root.js';

export const ARM64_ROOT = join(process.env.HEXLING_TEST_CACHE ?? packagePath('.cache'), 'arm64');

export function makeArm64Root(): string {
  return makeDebianRoot(ARM64_ROOT, 'arm64', ['nodejs', 'libatomic1']);
}

// Debian 13's arm64 Node and Mesa, with the shim that stands in for an Adreno. Run this file to unpack them.
import { join } from 'node:path';
import { makeDebianRoot } from '../../../scripts/packaging/debian-root.js';
import { CACHE } from '../../support/requirements.js';

export const TURNIP_ROOT = join(CACHE, 'turnip');

if (process.argv[1] === import.meta.filename) {
  makeDebianRoot(TURNIP_ROOT, 'arm64', ['nodejs', 'libatomic1', 'libvulkan1', 'mesa-vulkan-drivers', 'mesa-drm-shim']);
}

// The WebGPU plugin on lavapipe, Mesa's Vulkan for CPUs. Debian 12's is too old for Dawn, so this is conda-forge's.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { PluginBackend } from '../../../agent/backend/plugin/plugin-backend.js';
import { available, CACHE } from '../../support/requirements.js';

const PREFIX = join(CACHE, 'lavapipe');

export const LAVAPIPE = {
  VK_DRIVER_FILES: join(PREFIX, `share/vulkan/icd.d/lvp_icd.${process.arch === 'x64' ? 'x86_64' : 'aarch64'}.json`),
  LD_LIBRARY_PATH: join(PREFIX, 'lib'),
  MESA_SHADER_CACHE_DIR: join(CACHE, 'lavapipe-shaders'),
  LP_NUM_THREADS: '1',
};

export const hasLavapipe = available(
  existsSync(LAVAPIPE.VK_DRIVER_FILES),
  'lavapipe',
  `micromamba create -y -p ${PREFIX} -c conda-forge mesa-lavapipe libvulkan-loader`,
);

export function onLavapipe(env: NodeJS.ProcessEnv = {}): PluginBackend {
  return new PluginBackend('webgpu', { env: { ...LAVAPIPE, ...env } });
}

/** The `webgpu` plugin's process. */
import { servePlugin } from '../../agent/backend/plugin/serve.js';
import { WebGpuBackend } from './webgpu-backend.js';

servePlugin((busy) => new WebGpuBackend(busy));

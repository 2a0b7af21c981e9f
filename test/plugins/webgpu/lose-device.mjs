// Preloaded into the plugin. Once the file that FAULT_FILE names exists, the next commands meet the fault in it.
import { existsSync, readFileSync, rmSync } from 'node:fs';

const { dlopen } = process;
process.dlopen = (module, ...rest) => {
  dlopen(module, ...rest);
  const { GPUDevice } = module.exports.globals ?? {};
  if (!GPUDevice) return;
  const { createCommandEncoder } = GPUDevice.prototype;
  GPUDevice.prototype.createCommandEncoder = function (...args) {
    const path = process.env.FAULT_FILE;
    if (existsSync(path)) {
      const fault = readFileSync(path, 'utf8');
      rmSync(path);
      if (fault === 'kill') process.kill(process.pid, 'SIGKILL');
      if (fault === 'invalid') this.createBuffer({ size: 4, usage: 0 });
      else this.destroy();
    }
    return createCommandEncoder.apply(this, args);
  };
};

/** ONNX Runtime with the QNN provider registered: compiles graphs, loads them and runs them. */
import type { PowerMode } from '../../../../agent/backend/backend.js';
import type { RuntimeFiles } from '../../../../agent/backend/qnn-runtime/location.js';
import { OrtApi } from './api.js';
import { ffi, type Pointer } from './ffi.js';
import { POWER_OPTION, type SessionSettings, type Settings } from './options.js';

const PROVIDER = 'QNNExecutionProvider';
const LOG_ERRORS = 3;
const DEVICE_TYPE = { cpu: 0, npu: 2 };
const NO_OPTIMIZATION = 0;

export class Provider {
  readonly api: OrtApi;
  private readonly environment: Pointer;
  private runOptions: Pointer | null = null;

  constructor(
    private readonly files: RuntimeFiles,
    private readonly emulated: boolean,
  ) {
    this.api = new OrtApi(files.onnxRuntime);
    this.environment = this.api.create('CreateEnv', LOG_ERRORS, 'qnn');
    this.api.call('DisableTelemetryEvents', this.environment);
    this.api.call('RegisterExecutionProviderLibrary', this.environment, PROVIDER, files.provider);
  }

  /** The provider lists its emulator as a CPU device, and an NPU only where it sees one. */
  device(): Pointer | undefined {
    const { api } = this;
    const [list, count] = [[0n], [0]];
    api.call('GetEpDevices', this.environment, list, count);
    const devices: Pointer[] = ffi().decode(list[0], 'void *', Number(count[0]));
    const typeOf = (device: Pointer) => api.get('HardwareDevice_Type', api.get('EpDevice_Device', device) as Pointer);
    const wanted = DEVICE_TYPE[this.emulated ? 'cpu' : 'npu'];
    return devices.find((device) => api.get('EpDevice_EpName', device) === PROVIDER && typeOf(device) === wanted);
  }

  /** Writes the compiled graph to `compiled`, and its binary beside it. */
  compile(source: string, compiled: string, target: Settings): void {
    const output: SessionSettings = {
      'ep.context_enable': '1',
      'ep.context_file_path': compiled,
      'ep.context_embed_mode': '0',
    };
    this.api.release('Session', this.load(source, target, output));
  }

  /** Gives a session. A node that the NPU does not take is an error, and never runs on the CPU unseen. */
  load(path: string, target: Settings, settings: SessionSettings = {}): Pointer {
    const { api, environment } = this;
    const options = api.create('CreateSessionOptions');
    try {
      api.call('SetIntraOpNumThreads', options, 1);
      api.call('SetSessionGraphOptimizationLevel', options, NO_OPTIMIZATION);
      const entries: SessionSettings = { 'session.disable_cpu_ep_fallback': '1', ...settings };
      for (const [key, value] of Object.entries(entries)) api.call('AddSessionConfigEntry', options, key, value);
      const all: Settings = { backend_path: this.files.backend, ...target };
      const [keys, values] = [Object.keys(all), Object.values(all)];
      const append = 'SessionOptionsAppendExecutionProvider_V2';
      api.call(append, options, environment, [this.device()], 1, keys, values, keys.length);
      return api.create('CreateSession', environment, path, options);
    } finally {
      api.release('SessionOptions', options);
    }
  }

  /** Our modes have QNN's names. */
  setPower(mode: PowerMode): void {
    const options = this.api.create('CreateRunOptions');
    this.api.call('AddRunConfigEntry', options, POWER_OPTION, mode);
    if (this.runOptions) this.api.release('RunOptions', this.runOptions);
    this.runOptions = options;
  }

  run(session: Pointer, binding: Pointer): void {
    this.api.call('RunWithBinding', session, this.runOptions, binding);
  }
}

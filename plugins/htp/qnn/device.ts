/** What `qnn` needs of the machine, checked in order, for `doctor` and for `open` alike. */
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import type { Finding } from '../../../agent/backend/finding.js';
import { findRuntime, type RuntimeFiles } from '../../../agent/backend/qnn-runtime/location.js';
import { RUNTIME_VERSION } from '../../../agent/backend/qnn-runtime/pins.js';
import { findDeviceNodes } from '../../../agent/device/device-nodes.js';
import { readSystemFile } from '../../../agent/device/system-file.js';
import { HexlingError, messageOf } from '../../../agent/errors.js';
import { dieWithParent, ffi } from './ort/ffi.js';
import type { Settings } from './ort/options.js';
import { Provider } from './ort/provider.js';

const OLDEST_HEXAGON = 68;
/** QNN's number for an SoC of each generation that the emulator may be set to. */
const EMULATED_SOCS: Readonly<Record<number, string>> = { 68: '35', 69: '36', 73: '77', 81: '87' };
const FASTRPC = { query: 2, cdsp: 3, architecture: 6 };
/** By this name, and not as libcdsprpc.so.1, because it is the one that the provider opens. */
const FASTRPC_LIBRARY = 'libcdsprpc.so';
const OTHERS = 'use htp, opencl or cpu';
/** FastRPC's library logs to syslog. The kernel says nothing of a call that fails. */
const DSP_REMEDY =
  "see journalctl, install hexagon-dsp-binaries (the DSP's shell and libc++) and fastrpc-support, and run fastrpc-healthcheck";

/** A library is unloaded when its handle is collected. */
const held: unknown[] = [];

/** All of it goes into the keys of the graph cache. */
export interface Npu {
  readonly emulated: boolean;
  /** 73 for v73. */
  readonly hexagon: number;
  readonly soc: string;
  /** What to compile for. On a board QNN finds that out itself. */
  readonly target: Settings;
}

export interface Survey {
  readonly findings: Finding[];
  /** Absent when the last finding is a problem. */
  readonly found?: { readonly provider: Provider; readonly npu: Npu };
}

/** The cause and the remedy, which `survey` parts again. */
function lack(detail: string, remedy: string): HexlingError {
  return new HexlingError('unavailable', `${detail}; ${remedy}`);
}

function loadLibraries(files: RuntimeFiles, emulated: boolean): Provider {
  dieWithParent();
  // The DSP's own libraries lie beside the back end.
  const searchPath = `${join(files.backend, '..')};${process.env.DSP_LIBRARY_PATH ?? process.env.ADSP_LIBRARY_PATH ?? ''}`;
  Object.assign(process.env, { DSP_LIBRARY_PATH: searchPath, ADSP_LIBRARY_PATH: searchPath });
  try {
    // The provider would load them only with the first graph, and unload them with the last.
    held.push(ffi().load(files.backend), ffi().load(files.system));
    return new Provider(files, emulated);
  } catch (error) {
    const remedy =
      'they need glibc 2.34 (2.35 on x86-64), libstdc++ and libatomic (libatomic1), or else run `hexling install qnn` again';
    throw lack(`QNN's libraries do not load (${messageOf(error)})`, remedy);
  }
}

async function findDeviceNode(): Promise<string> {
  const root = process.env.HEXLING_DEV_ROOT || '/dev';
  const nodes = (await findDeviceNodes(root)).filter(({ purpose }) => purpose === 'NPU');
  const usable = nodes.find((node) => node.usable);
  if (usable) return usable.path;
  if (nodes.length > 0) throw lack(`this user may not open ${nodes[0].path}`, `add it to the group ${nodes[0].group}`);
  const remedy = 'load the fastrpc kernel module, and check that the cdsp entry of /sys/class/remoteproc is running';
  throw lack(`there is no ${root}/fastrpc-cdsp, the NPU's device`, remedy);
}

/** True on any board that has passed the survey. The emulator needs none. */
export function hasFastRpc(): boolean {
  try {
    return Boolean(ffi().load(FASTRPC_LIBRARY));
  } catch {
    return false;
  }
}

function askHexagon(): number {
  let control: (request: number, query: Uint32Array, bytes: number) => number;
  try {
    control = ffi().load(FASTRPC_LIBRARY).func('int remote_handle_control(uint32_t, void *, uint32_t)');
  } catch (error) {
    const remedy =
      "install FastRPC's user library, with libcdsprpc.so as a link to libcdsprpc.so.1 (on Debian, libfastrpc-dev)";
    throw lack(`${FASTRPC_LIBRARY} does not load (${messageOf(error)})`, remedy);
  }
  held.push(control);
  const query = Uint32Array.of(FASTRPC.cdsp, FASTRPC.architecture, 0);
  const error = control(FASTRPC.query, query, query.byteLength);
  if (error !== 0) {
    throw lack(`the DSP does not answer (FastRPC error 0x${(error >>> 0).toString(16)})`, DSP_REMEDY);
  }
  // 0x73 is v73.
  return Number((query[2] & 0xff).toString(16));
}

async function realNpu(): Promise<Npu> {
  const soc = (await readSystemFile('/sys/devices/soc0/soc_id'))?.trim() ?? '';
  return { emulated: false, hexagon: askHexagon(), soc, target: {} };
}

function emulatedNpu(given = process.env.HEXLING_QNN_EMULATED_HEXAGON || '73'): Npu {
  const hexagon = Number(given.replace(/^v/i, ''));
  const soc = EMULATED_SOCS[hexagon];
  if (!soc)
    throw lack(`HEXLING_QNN_EMULATED_HEXAGON is "${given}"`, `give one of ${Object.keys(EMULATED_SOCS).join(', ')}`);
  return { emulated: true, hexagon, soc, target: { htp_arch: String(hexagon), soc_model: soc } };
}

/** Making a session is the first thing that needs a process on the DSP, and QNN does not say why there is none. */
export function onDsp<T>({ emulated }: Npu, makeSession: () => T): T {
  try {
    return makeSession();
  } catch (error) {
    if (emulated) throw error;
    // Only the start of a long message reaches the agent.
    throw new HexlingError('backend_failed', `${messageOf(error).slice(0, 400)}; ${DSP_REMEDY}`, { cause: error });
  }
}

export function describeNpu({ emulated, hexagon }: Npu): string {
  return `${emulated ? 'emulated ' : ''}Hexagon v${hexagon}, ${RUNTIME_VERSION}`;
}

export async function survey(): Promise<Survey> {
  const findings: Finding[] = [];
  let subject = 'runtime';
  const pass = (detail: string, next = '') => {
    findings.push({ severity: 'ok', subject, detail, remedy: '' });
    subject = next;
  };
  try {
    const files = await findRuntime();
    pass(files.folder, 'libraries');
    // QNN's library for x86-64 is the emulator, and the one for arm64 has none.
    const emulated = process.arch === 'x64';
    if (emulated && process.env.HEXLING_HTP_EMULATOR !== '1') {
      throw lack('an x86-64 machine has no NPU', "set HEXLING_HTP_EMULATOR=1 to run Qualcomm's emulator");
    }
    const provider = loadLibraries(files, emulated);
    pass(`${RUNTIME_VERSION} load`, emulated ? 'NPU' : 'device node');
    if (!emulated) pass(await findDeviceNode(), 'NPU');
    const npu = emulated ? emulatedNpu() : await realNpu();
    if (npu.hexagon < OLDEST_HEXAGON) {
      throw lack(`the NPU is Hexagon v${npu.hexagon}, and qnn needs v${OLDEST_HEXAGON} or later`, OTHERS);
    }
    if (!emulated && !existsSync(join(files.backend, `../libQnnHtpV${npu.hexagon}Skel.so`))) {
      throw lack(`the installed runtime has no library for Hexagon v${npu.hexagon}`, 'run `hexling install qnn` again');
    }
    if (!provider.device()) throw lack('QNN does not list the NPU', OTHERS);
    if (!emulated) pass(describeNpu(npu));
    else {
      const detail = `qnn is emulated by Qualcomm's x86-64 library, and its speed means nothing`;
      findings.push({ severity: 'warning', subject: 'emulator', detail, remedy: '' });
    }
    return { findings, found: { provider, npu } };
  } catch (error) {
    const [, detail = messageOf(error), remedy = ''] = /^(.*); (.*)$/s.exec(messageOf(error)) ?? [];
    return { findings: [...findings, { severity: 'problem', subject, detail, remedy }] };
  }
}

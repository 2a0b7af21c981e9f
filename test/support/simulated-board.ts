// A board whose temperatures follow its load, behind real sysfs files, under the real governor, on a simulated clock.
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { ThermalEvent } from '../../agent/placement/governor.js';
import { rulesOf, type ThermalPolicy } from '../../agent/placement/governor-rules.js';
import type { LayerCaps } from '../../agent/placement/placement.js';
import type { Proposal, ThermalLevers } from '../../agent/runtime/settings.js';
import { Governor } from '../../agent/service/thermal/governor.js';
import { Thermometer } from '../../agent/service/thermal/thermometer.js';

export const LAYERS = 32;

export const BOARD_ZONES = {
  QCS6490: { cpu: ['cpu11', 'cpuss0'], gpu: ['gpuss0'], npu: ['nspss0'], idle: ['ddr'] },
  QCS9075: { cpu: ['cpu-1-0-1'], gpu: ['gpuss-0', 'gpuss-2'], npu: ['nsp-0-0-1'], idle: ['ddrss-1'] },
  QCS8275: { cpu: ['cpu-0-3-1'], gpu: ['gpuss-0', 'gpuss-1'], npu: ['nsp-0-2-0'], idle: ['ddrss-0', 'aoss-2'] },
  SM8850: { cpu: ['cpullc-0-1'], gpu: ['gpuss-0', 'gpuss-10'], npu: ['nsphmx-1', 'nsphvx-0'], idle: ['ddr'] },
  QRB2210: { cpu: ['cpuss0'], gpu: ['gpu'], npu: [], idle: ['mapss', 'wlan'] },
};
export type BoardName = keyof typeof BOARD_ZONES;

/** Each of these would pause the board for good if it were taken for a temperature. */
const PSEUDO_ZONES = { 'cpu-hw-trip-0': 95000, 'cpu-hw-trip-1': 105000, socd: 99000 };
const MS_PER_LAYER: Record<string, number> = { opencl: 3, htp: 4, cpu: 6 };
/** Degrees over the air's with every layer at full speed, and the seconds in which a unit covers 63% of the way. */
const RISE = { gpu: 24, npu: 14, cpu: 30 };
const LAG_SECONDS = 25;

/** Stands in for the planner: it fills the GPU, then the NPU, then the CPU. */
export class SimulatedLevers implements ThermalLevers {
  duty = 1;
  readonly units = new Map(Object.entries({ cpu: 'cpu', opencl: 'gpu', htp: 'npu' } as const));
  caps: LayerCaps = {};
  moveMsPerLayer = 40;

  constructor(private readonly hasNpu = true) {}

  layers(caps = this.caps): Record<string, number> {
    const opencl = Math.min(LAYERS, caps.opencl ?? LAYERS);
    const htp = this.hasNpu ? Math.min(LAYERS - opencl, caps.htp ?? LAYERS) : 0;
    return { opencl, htp, cpu: LAYERS - opencl - htp };
  }

  async propose(caps: LayerCaps): Promise<Proposal> {
    const [now, layers] = [this.layers(), this.layers(caps)];
    const sum = (of: (kind: string) => number) => Object.keys(layers).reduce((total, kind) => total + of(kind), 0);
    const movedLayers = sum((kind) => Math.max(0, layers[kind] - now[kind]));
    return {
      layers,
      msPerToken: sum((kind) => layers[kind] * MS_PER_LAYER[kind]),
      currentMsPerToken: sum((kind) => now[kind] * MS_PER_LAYER[kind]),
      movedLayers,
      moveMs: movedLayers * this.moveMsPerLayer,
    };
  }

  async cap(caps: LayerCaps): Promise<Proposal> {
    const proposal = await this.propose(caps);
    this.caps = caps;
    return proposal;
  }

  setDuty(duty: number): void {
    this.duty = duty;
  }
}

/** A governor whose clock is `rig.seconds`. */
export async function governorRig(policy: ThermalPolicy = {}, levers = new SimulatedLevers()) {
  const events: (ThermalEvent & { seconds: number })[] = [];
  const rig = { seconds: 0, policy, isFixed: false, levers, events };
  const governor = new Governor(levers, {
    rules: () => ({ ...rulesOf(rig.policy), isFixed: rig.isFixed }),
    now: () => rig.seconds,
    emit: (event) => events.push({ ...event, seconds: rig.seconds }),
  });
  return Object.assign(rig, { governor });
}

/** A mild morning, a warm spell, an enclosure that loses its fan, and the way back: [second, °C]. */
const AIR = [
  [0, 24],
  [100, 24],
  [200, 46],
  [450, 46],
  [550, 84],
  [750, 84],
  [770, 98],
  [830, 98],
  [900, 60],
  [1050, 22],
  [1600, 22],
];

function airAt(seconds: number): number {
  const next = AIR.findIndex(([time]) => time > seconds);
  const [[t0, from], [t1, to]] = [AIR[next - 1], AIR[next]];
  return from + ((to - from) * (seconds - t0)) / (t1 - t0);
}

/** Runs the heat curve under the default policy, with a zone tree in `sysfsRoot`. Readings have ±1 °C of noise. */
export async function simulateHeat(board: BoardName, sysfsRoot: string, { suffix = '', stepSeconds = 1 } = {}) {
  const zones = BOARD_ZONES[board];
  const types = [...Object.values(zones).flat(), ...Object.keys(PSEUDO_ZONES)];
  const folderOf = (type: string) => join(sysfsRoot, `class/thermal/thermal_zone${types.indexOf(type)}`);
  const write = (type: string, value: number) => writeFileSync(join(folderOf(type), 'temp'), `${Math.round(value)}\n`);
  for (const type of types) {
    mkdirSync(folderOf(type), { recursive: true });
    writeFileSync(join(folderOf(type), 'type'), `${type}${suffix}\n`);
  }
  for (const [type, value] of Object.entries(PSEUDO_ZONES)) write(type, value);
  for (const type of zones.idle) write(type, 30_000);

  const rig = await governorRig({}, new SimulatedLevers(zones.npu.length > 0));
  const thermometer = new Thermometer(sysfsRoot);
  const celsius = { gpu: 30, npu: 26, cpu: 26 };
  const trace = [];
  let random = 1;
  for (; rig.seconds < AIR[AIR.length - 1][0]; rig.seconds += stepSeconds) {
    const { seconds, levers } = rig;
    const layers = levers.layers();
    for (const [unit, kind] of [
      ['gpu', 'opencl'],
      ['npu', 'htp'],
      ['cpu', 'cpu'],
    ] as const) {
      const settled = airAt(seconds) + (RISE[unit] * levers.duty * layers[kind]) / LAYERS;
      celsius[unit] += (settled - celsius[unit]) * (1 - Math.exp(-stepSeconds / LAG_SECONDS));
      random = (random * 48271) % 2147483647;
      for (const type of zones[unit]) write(type, 1000 * (celsius[unit] + (2 * random) / 2147483647 - 1));
    }
    const read = await thermometer.read();
    await rig.governor.sample(read);
    trace.push({ seconds, air: airAt(seconds), celsius: read, layers: levers.layers(), duty: levers.duty });
  }
  return { trace, events: rig.events };
}

/** What `doctor` says of the machine itself: memory, threads, device nodes and thermal zones. */
import { join } from 'node:path';
import type { Finding } from '../../backend/finding.js';
import type { DeviceNode } from '../../device/device-nodes.js';
import { DSP_SHELL } from '../../device/dsp-shell.js';
import type { MemoryRoom } from '../../device/memory.js';
import { hottestByUnit, type ThermalReading } from '../../device/thermal.js';
import { formatBytes } from '../../model/progress.js';

/** Below this, even the smallest model of the catalog is a tight fit. */
const LOW_MEMORY_BYTES = 400e6;

const fine = (subject: string, detail: string): Finding => ({ severity: 'ok', subject, detail, remedy: '' });

export function memoryFinding({ availableBytes, limitBytes, limitFile }: MemoryRoom): Finding {
  const detail = `${formatBytes(availableBytes)} free of ${formatBytes(limitBytes)}${limitFile ? ` (${limitFile})` : ''}`;
  if (availableBytes >= LOW_MEMORY_BYTES) return fine('memory', detail);
  const remedy = limitFile ? 'raise that limit (MemoryMax= and MemoryHigh= in a systemd unit)' : 'stop other programs';
  return { severity: 'warning', subject: 'memory', detail, remedy };
}

export function threadsFinding(threads: number): Finding {
  return fine('threads', `${threads} by default`);
}

function deviceNodeFinding({ path, purpose, group, usable, openToGroup }: DeviceNode): Finding {
  if (usable) return fine(path, `${purpose}, open to this user`);
  const joinGroup = `add this user to the group that owns it (usually: sudo usermod -aG ${group} USER) and log in again`;
  const remedy = openToGroup ? joinGroup : `give it GROUP="${group}", MODE="0660" in a udev rule, then ${joinGroup}`;
  return { severity: 'problem', subject: path, detail: `${purpose}, but this user may not use it`, remedy };
}

export function deviceNodeFindings(nodes: readonly DeviceNode[]): Finding[] {
  if (nodes.length > 0) return nodes.map(deviceNodeFinding);
  const remedy =
    'on a Qualcomm board, load the msm or kgsl and fastrpc drivers; pass /dev through to a container or service';
  return [{ severity: 'warning', subject: 'device nodes', detail: 'none of a GPU or NPU in /dev', remedy }];
}

export function shellFinding(path: string | undefined, board: string | null): Finding {
  if (path) return fine('DSP shell', path);
  const detail = `no ${DSP_SHELL} where FastRPC looks for it on ${JSON.stringify(board)}`;
  const remedy =
    "install hexagon-dsp-binaries and fastrpc-support; a file in /usr/share/qcom/conf.d must name this board's model exactly";
  return { severity: 'problem', subject: 'DSP shell', detail, remedy };
}

export function thermalFindings(readings: readonly ThermalReading[], sysfsRoot: string): Finding[] {
  if (readings.length === 0) {
    const detail = `none gives a temperature in ${join(sysfsRoot, 'class/thermal')}`;
    const remedy =
      "on a board, load its sensors' driver (qcom_tsens); if sysfs is mounted elsewhere, give --sysfs-root";
    return [{ severity: 'warning', subject: 'thermal zones', detail, remedy }];
  }
  return Object.entries(hottestByUnit(readings)).map(([unit, celsius]) => {
    const zones = readings.filter((reading) => reading.unit === unit);
    const hottest = zones.find((zone) => zone.celsius === celsius)?.type;
    const among = zones.length > 1 ? `, the hottest of ${zones.length} zones` : '';
    return fine(`temperature (${unit})`, `${celsius.toFixed(1)} °C in ${hottest}${among}`);
  });
}

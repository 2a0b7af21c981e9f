/** The device nodes of Qualcomm's accelerators, and whether this process may use them. */
import { access, constants, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { listSystemFolder } from './system-file.js';

export interface DeviceNode {
  readonly path: string;
  readonly purpose: string;
  /** The group that distributions give it to. */
  readonly group: string;
  readonly usable: boolean;
  /** Whether its mode gives the members of its group what they need. */
  readonly openToGroup: boolean;
}

const { R_OK, W_OK } = constants;

// FastRPC's library opens its nodes read-only, and its own udev rules give no more.
const NODES = [
  { folder: '', name: /^kgsl-3d\d+$/, purpose: 'GPU', group: 'render', rights: R_OK | W_OK },
  { folder: 'dri', name: /^renderD\d+$/, purpose: 'GPU', group: 'render', rights: R_OK | W_OK },
  { folder: '', name: /^fastrpc-cdsp\d*(-secure)?$/, purpose: 'NPU', group: 'fastrpc', rights: R_OK },
  { folder: 'dma_heap', name: /^system$/, purpose: 'memory shared with the NPU', group: 'dmaheap', rights: R_OK },
] as const;

/** An NPU has a plain and a secure node, of which one is enough. The secure one is meant to stay closed. */
function isSpare({ path, usable }: DeviceNode, all: readonly DeviceNode[]): boolean {
  const isSecure = path.endsWith('-secure');
  const twin = all.find((each) => (isSecure ? `${each.path}-secure` === path : each.path === `${path}-secure`));
  return twin !== undefined && !usable && (twin.usable || isSecure);
}

/** Those that exist and matter. None is opened. */
export async function findDeviceNodes(devRoot = '/dev'): Promise<DeviceNode[]> {
  const nodes: DeviceNode[] = [];
  for (const { folder, name, purpose, group, rights } of NODES) {
    for (const file of (await listSystemFolder(join(devRoot, folder))).filter((each) => name.test(each))) {
      const path = join(devRoot, folder, file);
      const { mode = 0, gid = 0 } = (await stat(path).catch(() => undefined)) ?? {};
      const usable = await access(path, rights).then(
        () => true,
        () => false,
      );
      nodes.push({ path, purpose, group, usable, openToGroup: gid !== 0 && ((mode >> 3) & rights) === rights });
    }
  }
  return nodes.filter((node) => !isSpare(node, nodes));
}

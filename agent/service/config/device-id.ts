/** The device id of a board that was given none. */
import { readFile } from 'node:fs/promises';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { HexlingError } from '../../errors.js';
import { targetName } from '../../protocol/topics.js';

// The SoC's serial number comes first: boards flashed from one image may share a machine id.
const SOURCES = ['sys/devices/soc0/serial_number', 'etc/machine-id', 'var/lib/dbus/machine-id'];

export async function defaultDeviceId(root = '/'): Promise<string> {
  const contents = await Promise.all(SOURCES.map((path) => readFile(join(root, path), 'utf8').catch(() => '')));
  const id = [...contents.map((text) => text.trim()), hostname()].find(
    (text) => targetName.safeParse(text).success && !/^(0+|uninitialized)$/.test(text),
  );
  if (id === undefined)
    throw new HexlingError('usage', 'This machine has no id of its own. Give one with --device-id.');
  return id;
}

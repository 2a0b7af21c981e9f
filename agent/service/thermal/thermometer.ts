/** Each unit's temperature, again and again, from zones that may come, go or hang. */
import { findThermalZones, hottestByUnit, readThermalZones, type ThermalZone } from '../../device/thermal.js';
import type { Temperatures } from '../../placement/governor.js';
import { atMost } from '../../util/at-most.js';

// A driver may register its zones long after the agent has started.
const READS_PER_SEARCH = 10;
const PATIENCE_MS = 5000;

export class Thermometer {
  private zones: ThermalZone[] = [];
  private reads = 0;
  private reading?: Promise<Temperatures>;

  constructor(private readonly sysfsRoot: string) {}

  /** Empty if a driver does not answer. Its read is then waited for again, since each would hold one of Node's threads. */
  async read(): Promise<Temperatures> {
    let celsius: Temperatures = {};
    this.reading ??= this.readZones().finally(() => {
      this.reading = undefined;
    });
    await atMost(
      PATIENCE_MS,
      this.reading.then((read) => {
        celsius = read;
      }),
    );
    return celsius;
  }

  private async readZones(): Promise<Temperatures> {
    if (this.reads++ % READS_PER_SEARCH === 0) this.zones = await findThermalZones(this.sysfsRoot);
    return hottestByUnit(await readThermalZones(this.zones));
  }
}

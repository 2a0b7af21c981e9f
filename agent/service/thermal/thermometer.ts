/** Each unit's temperature, again and again, from zones that may come, go or hang. */
import {
  findThermalZones,
  hottestByUnit,
  readThermalZones,
  type ThermalReading,
  type ThermalZone,
} from '../../device/thermal.js';
import type { Temperatures } from '../../placement/governor.js';
import { atMost } from '../../util/at-most.js';

// A driver may register its zones long after the agent has started.
const READS_PER_SEARCH = 10;
const PATIENCE_MS = 5000;

export class Thermometer {
  private zones: ThermalZone[] = [];
  private reads = 0;
  private reading?: Promise<Temperatures>;
  /** By type, each zone's latest reading. Once it is silent, `lead` is how much hotter than the others it was. */
  private readonly known = new Map<string, ThermalReading & { readonly lead?: number }>();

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
    const readings = await readThermalZones(this.zones);
    return hottestByUnit([...readings, ...this.estimateSilent(readings)]);
  }

  /** A unit must not seem cooler because its hottest zone is silent. That zone rises and falls with the others. */
  private estimateSilent(readings: readonly ThermalReading[]): ThermalReading[] {
    const now = hottestByUnit(readings);
    const before = hottestByUnit(readings.map((each) => this.known.get(each.type) ?? each));
    const estimates: ThermalReading[] = [];
    for (const [type, zone] of this.known) {
      const others = now[zone.unit];
      if (others === undefined || readings.some((each) => each.type === type)) continue;
      const { lead = zone.celsius - (before[zone.unit] ?? others) } = zone;
      this.known.set(type, { ...zone, lead });
      estimates.push({ ...zone, celsius: others + lead });
    }
    for (const reading of readings) this.known.set(reading.type, reading);
    return estimates;
  }
}

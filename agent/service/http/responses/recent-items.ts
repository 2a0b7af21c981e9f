/**
 * The latest texts and thoughts that responses have given, in memory. Unless it is told `store: false`, Vercel's SDK
 * sends each back as an `item_reference`, without its content.
 */
import { HexlingError } from '../../../errors.js';
import { quoted } from '../../../protocol/fields.js';

/** Thousands of answers. */
const MOST_BYTES = 8_000_000;
/** For an entry in the map, beside its JSON. */
const ENTRY_BYTES = 200;

export class RecentItems {
  /** Each item's JSON. The one that was used longest ago is first. */
  private readonly items = new Map<string, Uint8Array>();
  private bytes = 0;

  constructor(private readonly mostBytes = MOST_BYTES) {}

  add(id: string, item: object): void {
    const json = new TextEncoder().encode(JSON.stringify(item));
    this.items.set(id, json);
    this.bytes += json.length + ENTRY_BYTES;
    for (const [oldest, { length }] of this.items) {
      if (this.bytes <= this.mostBytes) break;
      this.items.delete(oldest);
      this.bytes -= length + ENTRY_BYTES;
    }
  }

  /** The item's JSON. */
  get(id: string): string {
    const json = this.items.get(id);
    if (!json) {
      const remedy = 'Send the item itself, as clients do under "store": false.';
      throw new HexlingError('invalid_request', `The device no longer has the item ${quoted(id)}. ${remedy}`);
    }
    this.items.delete(id);
    this.items.set(id, json);
    return new TextDecoder().decode(json);
  }
}

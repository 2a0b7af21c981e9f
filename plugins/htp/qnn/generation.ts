/** What follows from whether the NPU computes in floats, as v73 and later do, or in integers alone. */
import { storedBytes, WEIGHT_TYPE_NAMES, type WeightType } from '../../../agent/model/weight-types.js';
import type { Arithmetic } from './graph/arithmetic.js';
import { Floats, heldType } from './graph/floats.js';
import { Integers } from './graph/integers.js';

const FIRST_WITH_FLOATS = 73;
/** A whole number of blocks of any type. */
const VALUES = 256;

export class Generation {
  readonly hasFloats: boolean;

  constructor(hexagon: number) {
    this.hasFloats = hexagon >= FIRST_WITH_FLOATS;
  }

  get cacheType(): 'f16' | 'u16' {
    return this.hasFloats ? 'f16' : 'u16';
  }

  /** For the handshake: the size of each type that takes more room in a graph than in its file. */
  get widenings(): Record<string, number> {
    const bitsOf = (type: WeightType): number => (8 * storedBytes(type, VALUES)) / VALUES;
    const held = (type: WeightType): number => (this.hasFloats ? bitsOf(heldType(type)) : 8);
    const wider = WEIGHT_TYPE_NAMES.filter((type) => held(type) > bitsOf(type));
    return Object.fromEntries(wider.map((type) => [`bits_${type}`, Math.ceil(held(type))]));
  }

  /** With an empty graph. */
  arithmetic(): Arithmetic {
    return this.hasFloats ? new Floats() : new Integers();
  }
}

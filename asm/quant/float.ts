/**
 * The three unquantized types, as a panel's numbers. `this` points at eight; `slot` is where a step keeps a lane, and
 * `sumFactor` makes a finished sum true.
 */
import { firstHalves, HALF_BIAS, lastHalves, lowerHalves, OPERAND_BIAS, upperHalves } from '../half';
import { ARM64, powerOfTwo } from '../simd';

/** Lanes n and n + 4 share 32 bits, so that each four widen with a shift. */
function pairedSlot(lane: usize): usize {
  return (lane & 8) * 2 + (lane & 3) * 4 + ((lane & 4) >> 1);
}

export function halfSlot(lane: usize): usize {
  return ARM64 ? lane * 2 : pairedSlot(lane);
}

@unmanaged
export class F32 {
  sumFactor(): f32 {
    return 1;
  }
  bytes(): usize {
    return 4;
  }
  slot(lane: usize): usize {
    return lane * 4;
  }
  firstFour(): v128 {
    return v128.load(changetype<usize>(this));
  }
  lastFour(): v128 {
    return v128.load(changetype<usize>(this) + 16);
  }
}

/** Yields each value × 2⁻¹¹², and expects its other operand × 2⁶⁴. */
@unmanaged
export class F16 {
  sumFactor(): f32 {
    return powerOfTwo(HALF_BIAS - OPERAND_BIAS);
  }
  bytes(): usize {
    return 2;
  }
  slot(lane: usize): usize {
    return halfSlot(lane);
  }
  firstFour(): v128 {
    const eight = v128.load(changetype<usize>(this));
    return ARM64 ? firstHalves(eight) : lowerHalves(eight);
  }
  lastFour(): v128 {
    const eight = v128.load(changetype<usize>(this));
    return ARM64 ? lastHalves(eight) : upperHalves(eight);
  }
}

@unmanaged
export class BF16 {
  sumFactor(): f32 {
    return 1;
  }
  bytes(): usize {
    return 2;
  }
  slot(lane: usize): usize {
    return pairedSlot(lane);
  }
  firstFour(): v128 {
    return i32x4.shl(v128.load(changetype<usize>(this)), 16);
  }
  lastFour(): v128 {
    return v128.and(v128.load(changetype<usize>(this)), i32x4.splat(0xffff0000));
  }
}

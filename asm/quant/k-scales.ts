/** The 6-bit scales and minimums of a Q4_K or Q5_K super-block, which lie in the 12 bytes after its d and dmin. */

export function scaleOfBlock(superBlock: usize, index: usize): u32 {
  const at = superBlock + 4 + index;
  return index < 4 ? u32(load<u8>(at)) & 63 : (u32(load<u8>(at + 4)) & 15) | ((u32(load<u8>(at - 4)) >> 6) << 4);
}

export function minimumOfBlock(superBlock: usize, index: usize): u32 {
  const next = u32(load<u8>(superBlock + 8 + index));
  return index < 4 ? next & 63 : (next >> 4) | ((u32(load<u8>(superBlock + 4 + index)) >> 6) << 4);
}

/** output = scale × input + addend + bias, either of which is 0 when absent. Runs on into the row's padding. */
export function add(input: usize, addend: usize, bias: usize, output: usize, count: usize, scale: f32): void {
  const scales = f32x4.splat(scale);
  for (let at: usize = 0; at < count * 4; at += 16) {
    let sum = f32x4.mul(v128.load(input + at), scales);
    if (addend) sum = f32x4.add(sum, v128.load(addend + at));
    if (bias) sum = f32x4.add(sum, v128.load(bias + at));
    v128.store(output + at, sum);
  }
}

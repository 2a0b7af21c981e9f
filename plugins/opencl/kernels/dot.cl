/* The int8 dot product, in each dialect that variant.c can ask for. */

#ifdef DOT_QUALCOMM
#pragma OPENCL EXTENSION cl_qcom_dot_product8 : enable
#endif

/* sum + four signed activations . four unsigned codes. Operands go by value: X2's compiler breaks local ones. */
INLINE int dot4(uint activations, uint codes, int sum) {
#if defined(DOT_KHRONOS)
  return dot_acc_sat_4x8packed_su_int(activations, codes, sum);
#elif defined(DOT_QUALCOMM)
  return qcom_dot8_acc(activations, codes, sum);
#elif defined(DOT_DP4A)
  int result;
  asm("dp4a.s32.u32 %0, %1, %2, %3;" : "=r"(result) : "r"(activations), "r"(codes), "r"(sum));
  return result;
#else
  UNROLL for (int shift = 0; shift < 32; shift += 8) {
    sum += ((int)(activations << (24 - shift)) >> 24) * (int)(codes >> shift & 255);
  }
  return sum;
#endif
}

INLINE int dot16(uint4 activations, uint4 codes, int sum) {
  sum = dot4(activations.x, codes.x, sum);
  sum = dot4(activations.y, codes.y, sum);
  sum = dot4(activations.z, codes.z, sum);
  return dot4(activations.w, codes.w, sum);
}

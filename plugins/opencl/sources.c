#include "sources.h"

#include <string.h>

/* The assembler looks for files from the folder in which make runs. */
#define INCLUDE(name, file)                                                                              \
  __asm__(".pushsection .rodata\nsource_" #name ": .incbin \"kernels/" file "\"\n.byte 0\n.popsection"); \
  extern const char source_##name[] __attribute__((visibility("hidden")));
#define INCLUDE_CL(name, ...) INCLUDE(name, #name ".cl")

/* Each kernel, with the shared files that it needs besides layout.h and common.cl. */
#define KERNELS(X)                                                         \
  X(activate, source_int8)                                                 \
  X(add, NULL)                                                             \
  X(attention, source_dot, source_hadamard)                                \
  X(attention_merge, NULL)                                                 \
  X(attention_prepare, source_rotation, source_hadamard)                   \
  X(attention_store, NULL)                                                 \
  X(choose, source_choice)                                                 \
  X(chunk_peaks, source_choice)                                            \
  X(conv, NULL)                                                            \
  X(copy, NULL)                                                            \
  X(delta, NULL)                                                           \
  X(embed, source_weights)                                                 \
  X(feed_back, NULL)                                                       \
  X(gather, NULL)                                                          \
  X(matmul_float, source_weights, source_dot, source_product, source_tile) \
  X(matmul_int8, source_weights, source_dot, source_product, source_tile)  \
  X(matvec, source_weights, source_dot, source_product)                    \
  X(norm, source_int8)                                                     \
  X(quantize, source_int8)                                                 \
  X(rope, source_rotation)                                                 \
  X(side, NULL)

INCLUDE(layout, "layout.h")
INCLUDE(common, "common.cl")
INCLUDE(choice, "choice.cl")
INCLUDE(dot, "dot.cl")
INCLUDE(hadamard, "hadamard.cl")
INCLUDE(int8, "int8.cl")
INCLUDE(weights, "weights.cl")
INCLUDE(product, "product.cl")
INCLUDE(rotation, "rotation.cl")
INCLUDE(tile, "tile.cl")
KERNELS(INCLUDE_CL)

#define ENTRY(name, ...) {#name, source_##name, {__VA_ARGS__}},
static const struct {
  const char *name, *text, *needs[5];
} PROGRAMS[] = {KERNELS(ENTRY)};

unsigned sources_of(const char *name, const char *files[MAX_SOURCE_FILES]) {
  unsigned count = 0;
  files[count++] = source_layout;
  files[count++] = source_common;
  for (size_t i = 0; i < sizeof PROGRAMS / sizeof *PROGRAMS; i++) {
    if (strcmp(PROGRAMS[i].name, name) != 0) continue;
    for (const char *const *need = PROGRAMS[i].needs; *need; need++) files[count++] = *need;
    files[count++] = PROGRAMS[i].text;
  }
  return count;
}

// Runs under qemu: rival-kernels LIBRARY (NAME SYMBOL)... Each of llama.cpp's kernels is one window, in the shapes of
// our-kernels.mjs.
#define _POSIX_C_SOURCE 200809L
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

// ggml_gemv_* and ggml_gemm_*, for repacked weights.
typedef void Tiles(int columns, float *output, size_t stride, const void *weights, const void *input, int tokens,
                   int rows);
// ggml_vec_dot_*, for one row and one token.
typedef void Dot(int columns, float *output, size_t, const void *weights, size_t, const void *input, size_t, int count);

enum { COLUMNS = 1024 };
static _Alignas(64) float weights[1 << 18], input[1 << 18], output[1 << 12];

static void *found(void *pointer) {
  if (pointer) return pointer;
  fprintf(stderr, "%s\n", dlerror());
  exit(1);
}

int main(int count, char **arguments) {
  void *library = found(dlopen(arguments[1], RTLD_NOW));
  ((void (*)(void))found(dlsym(library, "ggml_cpu_init")))();
  for (int at = 2; at + 1 < count; at += 2) {
    const char *symbol = arguments[at + 1];
    void *kernel = found(dlsym(library, symbol));
    int tokens = strstr(symbol, "gemm") ? 32 : 1;
    int rows = tokens == 1 ? 64 : 16;
    printf("{\"name\": \"%s\", \"units\": %d}\n", arguments[at], rows * COLUMNS * tokens / 16);
    umask(0707);
    if (strstr(symbol, "vec_dot")) {
      for (int row = 0; row < rows; row++) ((Dot *)kernel)(COLUMNS, output + row, 0, weights, 0, input, 0, 1);
    } else {
      ((Tiles *)kernel)(COLUMNS, output, rows, weights, input, tokens, rows);
    }
    umask(022);
  }
}

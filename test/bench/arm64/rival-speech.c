// Runs under qemu: rival-speech LIBGGML CPU_LIBRARY LIBWHISPER MODEL. The windows are those of speech.mjs. The GGML that
// is loaded first serves whisper.cpp in place of its own.
#define _POSIX_C_SOURCE 200809L
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { FRAMES = 3000, BANDS = 80, TOKENS = 8 };
static float features[FRAMES * BANDS];

static void *found(void *pointer) {
  if (pointer) return pointer;
  const char *reason = dlerror();
  fprintf(stderr, "%s\n", reason ? reason : "whisper.cpp has failed");
  exit(1);
}

static void open_window(const char *name, int units) {
  printf("{\"name\": \"%s\", \"units\": %d}\n", name, units);
  umask(0707);
}

int main(int count, char **arguments) {
  if (count != 5) return 2;
  void *ggml = found(dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL));
  found(((void *(*)(const char *))found(dlsym(ggml, "ggml_backend_load")))(arguments[2]));
  void *library = found(dlopen(arguments[3], RTLD_NOW));
  void *model = found(((void *(*)(const char *))found(dlsym(library, "whisper_init_from_file")))(arguments[4]));
  int (*set_mel)(void *, const float *, int frames, int bands) = found(dlsym(library, "whisper_set_mel"));
  int (*encode)(void *, int offset, int threads) = found(dlsym(library, "whisper_encode"));
  int (*decode)(void *, const int *tokens, int count, int past, int threads) = found(dlsym(library, "whisper_decode"));

  for (int at = 0; at < FRAMES * BANDS; at++) features[at] = (float)(at % 17) / 8 - 1;
  int token = 0;
  open_window("A window", 1);
  int failed = set_mel(model, features, FRAMES, BANDS) || encode(model, 0, 1) || decode(model, &token, 1, 0, 1);
  umask(022);
  open_window("A token", TOKENS);
  for (token = 1; token <= TOKENS; token++) failed |= decode(model, &token, 1, token, 1);
  umask(022);
  return failed;
}

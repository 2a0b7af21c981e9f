// A plugin for qemu-aarch64 7 and 8 that counts instructions. The guest opens a window with umask(0707), and closes it
// with any other umask. Each window leaves files in the folder that `out=` names:
//
//     N.count   the instructions of all threads, as text
//     N.trace   with `trace=on`, those of the thread that opened it, in order: the address / 65536, then the word
#define _POSIX_C_SOURCE 200809L
#include <inttypes.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Debian ships no qemu-plugin.h. These are the calls that we use, as version 1 of the interface has them.
typedef uint64_t Plugin;
typedef struct Translation Translation;
typedef struct Instruction Instruction;
typedef void OnSyscall(Plugin, unsigned, int64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t,
                       uint64_t);
void qemu_plugin_register_vcpu_tb_trans_cb(Plugin, void (*)(Plugin, Translation *));
void qemu_plugin_register_vcpu_tb_exec_cb(Translation *, void (*)(unsigned, void *), int flags, void *data);
void qemu_plugin_register_vcpu_syscall_cb(Plugin, OnSyscall *);
size_t qemu_plugin_tb_n_insns(const Translation *);
uint64_t qemu_plugin_tb_vaddr(const Translation *);
Instruction *qemu_plugin_tb_get_insn(const Translation *, size_t);
const void *qemu_plugin_insn_data(const Instruction *);
int qemu_plugin_version = 1;

enum { UMASK = 166, OPEN_WINDOW = 0707, MOST_THREADS = 256 };

// A straight run of instructions, as it appears in a trace.
typedef struct {
  size_t length;
  struct {
    uint32_t region, word;
  } records[];
} Block;

static char *folder;
static bool wants_trace;
static int windows;
static atomic_bool counting;
static atomic_int traced_thread = -1;
static FILE *trace;
static struct {
  _Alignas(64) uint64_t count;
} threads[MOST_THREADS];

static FILE *create(const char *ending) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%d.%s", folder, windows, ending);
  FILE *file = fopen(path, "wb");
  if (file) return file;
  perror(path);
  exit(1);
}

static void on_block(unsigned thread, void *data) {
  if (!counting) return;
  const Block *block = data;
  threads[thread % MOST_THREADS].count += block->length;
  if ((int)thread == traced_thread) fwrite(block->records, sizeof block->records[0], block->length, trace);
}

static void on_translation(Plugin plugin, Translation *translation) {
  (void)plugin;
  size_t length = qemu_plugin_tb_n_insns(translation);
  Block *block = malloc(sizeof *block + length * sizeof block->records[0]);
  if (!block) abort();
  block->length = length;
  for (size_t at = 0; at < length; at++) {
    block->records[at].region = (uint32_t)(qemu_plugin_tb_vaddr(translation) >> 16);
    memcpy(&block->records[at].word, qemu_plugin_insn_data(qemu_plugin_tb_get_insn(translation, at)), 4);
  }
  qemu_plugin_register_vcpu_tb_exec_cb(translation, on_block, 0, block);
}

static void open_window(unsigned thread) {
  memset(threads, 0, sizeof threads);
  if (wants_trace) {
    trace = create("trace");
    traced_thread = (int)thread;
  }
  counting = true;
}

static void close_window(void) {
  counting = false;
  traced_thread = -1;
  if (wants_trace) fclose(trace);
  uint64_t total = 0;
  for (int thread = 0; thread < MOST_THREADS; thread++) total += threads[thread].count;
  FILE *file = create("count");
  fprintf(file, "%" PRIu64 "\n", total);
  fclose(file);
  windows++;
}

static void on_syscall(Plugin plugin, unsigned thread, int64_t number, uint64_t mask, uint64_t b, uint64_t c,
                       uint64_t d, uint64_t e, uint64_t f, uint64_t g, uint64_t h) {
  (void)plugin, (void)b, (void)c, (void)d, (void)e, (void)f, (void)g, (void)h;
  if (number != UMASK) return;
  if (counting) close_window();
  if (mask == OPEN_WINDOW) open_window(thread);
}

int qemu_plugin_install(Plugin plugin, const void *info, int count, char **arguments) {
  (void)info;
  for (int at = 0; at < count; at++) {
    if (strncmp(arguments[at], "out=", 4) == 0) folder = strdup(arguments[at] + 4);
    if (strcmp(arguments[at], "trace=on") == 0) wants_trace = true;
  }
  qemu_plugin_register_vcpu_tb_trans_cb(plugin, on_translation);
  qemu_plugin_register_vcpu_syscall_cb(plugin, on_syscall);
  return folder ? 0 : 1;
}

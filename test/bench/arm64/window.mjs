// How a program under qemu tells counter.c what to count.

// The rival tries its library in a child process, which the kernel cannot start by itself without binfmt_misc.
process.execPath = process.env.EMULATED_EXEC_PATH ?? process.execPath;

/** Names the window on stdout. Its instructions are reported per unit of work. */
export function openWindow(name, units) {
  console.log(JSON.stringify({ name, units }));
  process.umask(0o707);
}

export function closeWindow() {
  process.umask(0o022);
}

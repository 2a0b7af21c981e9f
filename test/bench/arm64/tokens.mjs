// Runs under qemu: tokens.mjs SETUP. Loads one side of the timed benchmark, and counts its prefill and its decode.
import { closeWindow, openWindow } from './window.mjs';

const { side, prefill, decode } = JSON.parse(process.argv[2]);
const { run } = await import(`../versus/${side}.mjs`);
for (const [name, workload] of Object.entries({ prefill: { prefill, decode: 0 }, decode: { prefill: 0, decode } })) {
  openWindow(name, workload[name]);
  await run(workload);
  closeWindow();
}
process.exit();

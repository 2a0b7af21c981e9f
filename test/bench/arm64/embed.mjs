// Runs under qemu: embed.mjs SETUP. Loads one side of the timed benchmark of embeddings, and counts a text of each kind.
import { closeWindow, openWindow } from './window.mjs';

const { run } = await import(`../versus/${JSON.parse(process.argv[2]).side}-embed.mjs`);
for (const [name, count] of Object.entries({ passages: 2, queries: 8 })) {
  openWindow(name, count);
  await run({ [name]: count });
  closeWindow();
}
process.exit();

// Loads the side that the setup names, and runs it on every message.
import { peakRssMb } from '../../../dist/agent/device/usage.js';

const setup = JSON.parse(process.argv[2]);
const { run } = await import(`./${setup.side}.mjs`);
process.on('message', async () => process.send({ ...(await run(setup)), peak_rss_mb: await peakRssMb() }));
process.on('disconnect', () => process.exit());
process.send({});

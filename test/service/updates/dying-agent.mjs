// An agent that sends itself SIGKILL on entering a state of an update: dying-agent.mjs CONFIG STATE
import { loadConfig } from '../../../dist/agent/service/config/load.js';
import { startAgent } from '../../../dist/agent/service/start.js';

const [file, fatalState] = process.argv.slice(2);
const { agent, loadModels } = await startAgent(await loadConfig({ file, env: {} }));
agent.events.on('event', ({ state }) => state === fatalState && process.kill(process.pid, 'SIGKILL'));
await loadModels();

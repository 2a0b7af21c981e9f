import { describe, expect, it } from 'vitest';
import { useFleet } from '../support/agent.js';
import { runCli } from '../support/cli.js';
import { MOSQUITTO } from '../support/mosquitto.js';

describe.skipIf(!MOSQUITTO)('ask -', () => {
  const fleet = useFleet();

  it('sends UTF-16 as its text, and refuses Latin-1 without asking', async () => {
    const { start, broker, root } = await fleet();
    const { engine } = await start();
    const ask = (input: Buffer) =>
      runCli(['ask', '-', '--broker', broker.url, '--topic-root', root, '--wait', '100'], { input });
    // The scripted engine repeats its prompt.
    expect(await ask(Buffer.from('\ufeffUn café\r\n', 'utf16le'))).toMatchObject({ status: 0, stdout: 'Un café\n' });
    expect(await ask(Buffer.from('Un café\n', 'latin1'))).toMatchObject({
      status: 1,
      stderr: expect.stringContaining('Standard input is not UTF-8'),
    });
    expect(engine.requests).toHaveLength(1);
  });
});

// Faults of the DSP and of FastRPC, as a client and an operator see them.
import { beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { openEngine } from '../../../agent/engine/engine.js';
import type { EngineEvent } from '../../../agent/engine/types.js';
import { generateModel } from '../../support/generated-model.js';
import { canEmulate, EmulatedBoard, SESSION } from './emulated-board.js';

const REQUEST = { prompt: { text: 'Hexagon' }, maxTokens: 12, temperature: 0 };

describe.skipIf(!canEmulate)('a fault on htp', () => {
  let modelPath: string;

  beforeAll(async () => {
    modelPath = await generateModel({ family: 'qwen35', type: 'Q8_0' });
  });

  async function start(backoffMs: number, runDeadlineMs?: number) {
    const board = new EmulatedBoard();
    const events: EngineEvent[] = [];
    const engine = await openEngine({
      ...{ modelPath, context: 64, threads: 1, placement: 'htp' },
      ...{ plugins: { env: board.env, runDeadlineMs }, quarantine: { backoffMs } },
      onEvent: (event) => events.push(event),
    });
    onTestFinished(() => engine.close());

    /** The answer that meets the fault after its first piece of text. */
    async function interrupted(fault: string) {
      const pieces: string[] = [];
      const onText = (piece: string) => void (pieces.push(piece) === 1 && board.inject(fault));
      const answer = await engine.generate({ ...REQUEST, onText });
      expect(pieces.join('')).toBe(answer.text);
      expect(board.log('fault')).toEqual([fault]);
      return answer;
    }
    return { board, events, engine, interrupted };
  }

  test.each([
    ['104', 'error', /FastRPC error 104 while running layers: the DSP restarted/],
    ['0x72', 'error', /FastRPC error 0x72 .*no session on the DSP/],
    ['0x80000406', 'error', /FastRPC error 0x80000406 .*cannot load libhexling_htp_skel.so/],
    ['short-reply', 'error', /short reply from the DSP/],
    ['lost-host-flush', 'error', /cache maintenance does not work/],
    ['hang', 'hang', /./],
  ])('%s ends in the whole answer from the CPU, and an event that names it', async (fault, cause, reason) => {
    const { events, engine, interrupted } = await start(3_600_000, fault === 'hang' ? 10_000 : undefined);
    const { tokens } = await engine.generate(REQUEST);
    expect(tokens).toHaveLength(REQUEST.maxTokens);
    expect(engine.status().backends).toMatchObject([{ name: 'htp', emulated: true }]);

    expect((await interrupted(fault)).tokens).toEqual(tokens);
    expect(engine.status().placement).toBe('cpu:embed,cpu:0-3,cpu:head');
    expect(events.filter(({ type }) => type === 'backend_fault')).toMatchObject([
      { backend: 'htp', cause, reason: expect.stringMatching(reason) },
    ]);
  });

  test('after a DSP restart the plugin comes back and answers again', async () => {
    const { board, events, engine, interrupted } = await start(10);
    const { tokens } = await interrupted('104');
    await vi.waitFor(() => expect(events.map(({ type }) => type)).toContain('backend_recovered'), 100_000);
    const calls = board.log('call').length;
    expect((await engine.generate(REQUEST)).tokens).toEqual(tokens);
    expect(engine.status().placement).toBe('htp:embed,htp:0-3,htp:head');
    // The start, its trials and the restart, which repeats no trial.
    expect(board.log('open')).toHaveLength(3);
    expect(board.log('call').length - calls).toBeGreaterThanOrEqual(REQUEST.maxTokens);
  });

  test.each(['0x80000600', '-1'])('%s at the start points to the shell', async (fault) => {
    const board = new EmulatedBoard();
    board.inject(fault);
    await expect(board.backend().open(SESSION)).rejects.toThrow(/shell is missing.*hexagon-dsp-binaries/);
  });

  test.each(['104', '0x72', '0x80000406'])('%s at the start is refused with its number', async (fault) => {
    const board = new EmulatedBoard();
    board.inject(fault);
    await expect(board.backend().open(SESSION)).rejects.toThrow(`error ${fault} while opening the DSP library`);
  });
});

// Drives a loaded model batch by batch, as a scheduler would: a slot that the runner reports lost is read again.
import type { Model } from '../../agent/model/model.js';
import { batchOf, startsOf } from '../../agent/runtime/batch.js';
import { LoadedModel, type LoadOptions } from '../../agent/runtime/loaded-model.js';

export type Stepper = Awaited<ReturnType<typeof openStepper>>;

export async function openStepper(model: Model, options: LoadOptions = {}) {
  const slots = Array.from({ length: options.slots ?? 1 }, () => ({ tokens: [] as number[], computed: 0 }));
  const lengths = {
    computed: (slot) => slots[slot].computed,
    lose: (slot) => Object.assign(slots[slot], { computed: 0 }),
  };
  const loaded = await LoadedModel.load(model, lengths, options);
  const { device, backends, runner, controller } = loaded;
  let settings = options.settings ?? {};

  /** Repeats `attempt` until it has a result, each time with the slots computed up to the given positions. */
  const untilDone = (starts: Map<number, number>, attempt) =>
    device.compute(backends.closed, async () => {
      await runner.settle([...starts.values()].includes(0));
      for (;;) {
        const [id, start] = [...starts].find(([id, start]) => slots[id].computed < start) ?? [];
        if (id === undefined) {
          const result = await attempt();
          if (result) return result;
          continue;
        }
        const end = Math.min(start, slots[id].computed + backends.session.maxRows);
        const batch = batchOf(slots[id].tokens, slots[id].computed, end, 0);
        if (await runner.run({ ...batch, slots: batch.slots.fill(id) })) slots[id].computed = end;
      }
    });

  const run = (rows) =>
    untilDone(startsOf(rows), async () => {
      const isPrompt = rows.positions.includes(0) || rows.outputs.length < rows.slots.length;
      const draws = new Set(rows.outputs.map((row) => rows.slots[row])).size;
      const result = await runner.run({
        promptRows: isPrompt ? rows.slots.length : 0,
        draws,
        ...rows,
        input: undefined,
      });
      for (const [row, id] of result ? rows.slots.entries() : []) {
        slots[id].tokens[rows.positions[row]] = rows.tokens[row];
        slots[id].computed = rows.positions[row] + 1;
      }
      return result;
    });

  async function configure(given) {
    await controller.configure(given);
    settings = given;
  }

  return {
    device,
    runner,
    run,
    configure,
    step: async (rows): Promise<Float32Array> => (await run(rows)).output,
    async copy(from: number, to: number, length: number) {
      await untilDone(new Map([[from, length]]), async () => {
        slots[to].computed = 0;
        if (!(await runner.copy(from, to, length))) return false;
        return Object.assign(slots[to], { tokens: slots[from].tokens.slice(0, length), computed: length });
      });
    },
    place: (placement: string) => configure({ ...settings, placement }),
    setPower: (power) => configure({ ...settings, power }),
    backends: () => loaded.status().backends,
    status: () => loaded.status(),
    close: () => loaded.close(),
    get placement() {
      return loaded.status().placement;
    },
    get prefillPlacement() {
      return loaded.status().prefillPlacement;
    },
  };
}

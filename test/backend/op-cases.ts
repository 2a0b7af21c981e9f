// Every case of the op suite, and a way to run them without vitest, as a bundled script on another machine does.
import type { Backend } from '../../agent/backend/backend.js';
import { messageOf } from '../../agent/errors.js';
import { ATTENTION_FORM_CASES } from './op-cases-attention.js';
import { CAPABILITY_CASES } from './op-cases-capabilities.js';
import { LAYER_CASES } from './op-cases-layers.js';
import { WEIGHT_CASES } from './op-cases-matmul.js';
import { STATE_CASES } from './op-cases-state.js';
import { VECTOR_CASES } from './op-cases-vector.js';
import { type OpCase, Rig, type SuiteOptions } from './op-rig.js';

export type { SuiteOptions };

export function opCases({ only }: SuiteOptions = {}): OpCase[] {
  return [
    ...WEIGHT_CASES,
    ...VECTOR_CASES,
    ...STATE_CASES,
    ...ATTENTION_FORM_CASES,
    ...LAYER_CASES,
    ...CAPABILITY_CASES,
  ].filter(({ name }) => only?.test(name) ?? true);
}

/** For `skips`: the cases of the optional capabilities. */
export const OPTIONAL = [/^top-k/, /^hidden/, /^chain/, /^speculative/];

/** For `skips`: the cases that need more than the plainest forms of the ops up to `delta`, save for `gainless norm`. */
export const FURTHER_FORMS = [
  /^(activation|add|side|embed: by position)/,
  /^norm: (layer|rms, .* bias)/,
  /^rope: (three|a patch|a temperature)/,
  /^glu: (gelu|none)/,
  /^conv: .* no activation/,
  /^layer: (a layer norm|gainless norms)/,
  /^int8 |(window|shared|cross|unmasked) attention/,
];

/** Shares one open back end between cases, since opening can be slow, and opens another after a failure. */
export class CaseRunner {
  private rig?: Rig;

  constructor(
    private readonly create: () => Backend | Promise<Backend>,
    private readonly options: SuiteOptions = {},
  ) {}

  async open(): Promise<Rig> {
    this.rig ??= await Rig.open(await this.create(), this.options);
    return this.rig;
  }

  /** Gives the reason when the case is outside the back end's capabilities. */
  async run(opCase: OpCase): Promise<string | undefined> {
    const rig = await this.open();
    try {
      const obstacle = await rig.check(opCase);
      const isListed = this.options.skips?.some((pattern) => pattern.test(opCase.name));
      if (obstacle && !isListed) throw new Error(`"${opCase.name}" is not among the skips, and ${obstacle}`);
      if (!obstacle && isListed) throw new Error(`"${opCase.name}" is among the skips, and it ran`);
      return obstacle;
    } catch (error) {
      await this.close();
      throw error;
    }
  }

  async close(): Promise<void> {
    await this.rig?.close();
    this.rig = undefined;
  }
}

export interface CaseResult {
  readonly name: string;
  readonly outcome: 'passed' | 'skipped' | 'failed';
  readonly reason?: string;
}

export async function runOpCases(
  create: () => Backend | Promise<Backend>,
  options: SuiteOptions = {},
): Promise<CaseResult[]> {
  const runner = new CaseRunner(create, options);
  const results: CaseResult[] = [];
  for (const opCase of opCases(options)) {
    const { name } = opCase;
    try {
      const reason = await runner.run(opCase);
      results.push(reason ? { name, outcome: 'skipped', reason } : { name, outcome: 'passed' });
    } catch (error) {
      results.push({ name, outcome: 'failed', reason: messageOf(error) });
    }
  }
  await runner.close();
  return results;
}

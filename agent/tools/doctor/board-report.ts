/** What `doctor --report` writes: a real model on each available back end, compared with the CPU and timed. */
import { readFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { CPU } from '../../backend/names.js';
import { describeHardware, type Hardware } from '../../device/hardware.js';
import type { EngineOptions } from '../../engine/types.js';
import { messageOf } from '../../errors.js';
import { buildInfo } from '../../util/build-info.js';
import { packagePath } from '../../util/package-path.js';
import { packageVersion } from '../../util/package-version.js';
import { type BenchRecord, bench } from '../bench/bench.js';
import { measurePerplexity } from '../perplexity.js';
import type { DoctorReport } from './doctor.js';

/** The whole-model rule of docs/contributing/architecture.md. A window's second half is scored, so this is 128 tokens. */
const AGREEMENT = { context: 258, mostKlDivergence: 0.01, leastTop1: 0.9 };
const WORKLOAD = { prefill: 128, decode: 16, depth: 0, repeat: 1, coolWaitSeconds: 0 };

export interface ModelRun {
  readonly backend: string;
  /** `started` stays in the file if the board goes down during the run. */
  outcome: 'started' | 'passed' | 'failed';
  reason?: string;
  perplexity?: number;
  kl_divergence?: number;
  top1_agreement?: number;
  bench?: BenchRecord;
  readonly events: string[];
}

export interface BoardReport extends DoctorReport {
  readonly format: 1;
  readonly versions: object;
  readonly hardware: Hardware;
  readonly runs: ModelRun[];
}

export interface ReportOptions extends Pick<EngineOptions, 'cacheFolder' | 'plugins'> {
  readonly modelPath: () => Promise<string>;
  readonly sysfsRoot?: string;
  /** Called before and after each run. */
  readonly save: (text: string) => Promise<void>;
  readonly onBackend?: (name: string) => void;
}

/** Messages quote paths and addresses, which may name the owner or hold a login. */
function withoutPrivateText(_key: string, value: unknown): unknown {
  if (typeof value !== 'string') return value;
  const plain = value
    .replace(/\b[a-z][a-z0-9+]*:\/\/\S+/gi, '(an address)')
    .replace(/\/(home|(run\/)?media)\/[^/\s]+/g, '~');
  return homedir().length > 1 ? plain.replaceAll(`${homedir()}/`, '~/') : plain;
}

async function runModel(run: ModelRun, modelPath: string, options: ReportOptions): Promise<void> {
  const { backend, events } = run;
  const { cacheFolder, plugins, sysfsRoot } = options;
  const onEvent: EngineOptions['onEvent'] = ({ type, message }) => {
    events.push(`${type}: ${message}`);
    // The CPU has taken over, and would agree with itself.
    if (type === 'backend_fault' || type === 'step_redone') run.reason ??= message;
  };
  const common = { modelPath, placement: backend, context: AGREEMENT.context, cacheFolder, plugins, onEvent };
  const text = await readFile(packagePath('models/check.txt'), 'utf8');
  const againstPath = backend === CPU ? undefined : modelPath;
  const { perplexity, against, placement } = await measurePerplexity({ ...common, text, maxWindows: 1, againstPath });
  Object.assign(run, { perplexity, kl_divergence: against?.klDivergence, top1_agreement: against?.top1Agreement });
  if (!placement.includes(`${backend}:`)) run.reason ??= `it ran no layer: the placement was ${placement}`;
  if (
    against &&
    !(against.klDivergence <= AGREEMENT.mostKlDivergence && against.top1Agreement >= AGREEMENT.leastTop1)
  ) {
    run.reason ??= 'its predictions differ from those of the CPU by more than rounding explains';
  }
  if (!run.reason) run.bench = await bench({ ...common, ...WORKLOAD, sysfsRoot });
}

async function headingOf(sysfsRoot?: string): Promise<Pick<BoardReport, 'format' | 'versions' | 'hardware'>> {
  const versions = { agent: packageVersion(), ...buildInfo(), node: process.versions.node };
  return { format: 1, versions, hardware: await describeHardware(sysfsRoot) };
}

/** What is saved before a self-test, which is the first contact with a driver and may take the board down. */
export async function reportBeforeSelfTest(backend: string, sysfsRoot?: string): Promise<string> {
  const report = { ...(await headingOf(sysfsRoot)), self_test: { backend, outcome: 'started' } };
  return `${JSON.stringify(report, withoutPrivateText, 2)}\n`;
}

export async function reportBoard(doctor: DoctorReport, options: ReportOptions): Promise<BoardReport> {
  const report: BoardReport = { ...(await headingOf(options.sysfsRoot)), ...doctor, runs: [] };
  const save = (): Promise<void> => options.save(`${JSON.stringify(report, withoutPrivateText, 2)}\n`);
  let modelPath: Promise<string> | undefined;
  for (const { name } of doctor.backends.filter(({ available }) => available)) {
    const run: ModelRun = { backend: name, outcome: 'started', events: [] };
    report.runs.push(run);
    await save();
    options.onBackend?.(name);
    try {
      modelPath ??= options.modelPath();
      await runModel(run, await modelPath, options);
    } catch (error) {
      run.reason = messageOf(error);
    }
    run.outcome = run.reason ? 'failed' : 'passed';
  }
  await save();
  return report;
}

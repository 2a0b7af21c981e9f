/** Progress on stderr: a bar on a terminal, a line every 25% in a log. */
import { describeProgress, type Progress, type ProgressListener } from '../model/progress.js';
import { oneLine, printNote } from './output.js';

const BAR_WIDTH = 20;
const CLEAR_LINE = '\r\x1b[K';

/** Runs `work` with a function to report progress to, and leaves a clean line however it ends. Call `clear` before printing. */
export async function withProgressBar<T>(
  work: (report: ProgressListener, clear: () => void) => Promise<T>,
): Promise<T> {
  const { stderr } = process;
  let shown = '';
  const report = (progress: Progress): void => {
    const share = Math.min(1, progress.done / (progress.total || 1));
    const step = `${progress.stage} ${progress.subject} ${Math.floor(share * (stderr.isTTY ? 200 : 4))}`;
    if (step === shown && !progress.note) return;
    shown = step;
    const text = oneLine(describeProgress(progress));
    if (stderr.isTTY) stderr.write(CLEAR_LINE);
    if (progress.note || !stderr.isTTY) {
      printNote(text);
      return;
    }
    const bar = '#'.repeat(Math.round(share * BAR_WIDTH)).padEnd(BAR_WIDTH, '-');
    stderr.write(`[${bar}] ${text}`.slice(0, (stderr.columns || 80) - 1));
  };
  const clear = (): void => {
    if (!shown || !stderr.isTTY) return;
    stderr.write(CLEAR_LINE);
    shown = '';
  };
  try {
    return await work(report, clear);
  } finally {
    clear();
  }
}

/** This process's last log lines, for the `logs` command. */

const MOST_LINES = 1000;
const MOST_LINE_CHARACTERS = 2000;

const lines: string[] = [];

export function rememberLogLine(line: string): void {
  if (lines.push(line.trimEnd().slice(0, MOST_LINE_CHARACTERS)) > MOST_LINES) lines.shift();
}

export function recentLogLines(count: number): string[] {
  return lines.slice(-count);
}

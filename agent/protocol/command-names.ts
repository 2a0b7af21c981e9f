/** Apart from the schemas, so that `--help` need not load them. */
export const COMMAND_NAMES = [
  'doctor',
  'bench',
  'check',
  'logs',
  'drain',
  'resume',
  'restart',
  'clear-quarantine',
  'clock',
] as const;

export type CommandName = (typeof COMMAND_NAMES)[number];

import type { Command } from 'commander';

export interface MmprojFlags {
  /** False for text alone. */
  readonly mmproj?: string | false;
}

export function addMmprojOptions(command: Command): Command {
  return command
    .option('--mmproj <file>', "a vision model's second file (default: the one beside the model)")
    .option('--no-mmproj', 'use a vision model for text alone');
}

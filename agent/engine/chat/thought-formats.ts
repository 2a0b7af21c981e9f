/** How each family of models marks a thought. */

export interface ThoughtFormat {
  readonly open: string;
  /** Text that follows `open`, and is no part of the thought. */
  readonly label: string;
  readonly close: string;
}

const FORMATS: readonly ThoughtFormat[] = [
  // Gemma 4
  { open: '<|channel>', label: 'thought', close: '<channel|>' },
  // Ministral 3
  { open: '[THINK]', label: '', close: '[/THINK]' },
  { open: '<think>', label: '', close: '</think>' },
];

export function thoughtFormatOf(template: string): ThoughtFormat | undefined {
  return FORMATS.find(({ open, close }) => template.includes(open) || template.includes(close));
}

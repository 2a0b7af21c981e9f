/** The bits of Markdown that the generated reference is made of. */

export const code = (text: unknown): string => `\`${String(text)}\``;

export function table(head: readonly string[], rows: readonly (readonly string[])[]): string {
  const line = (cells: readonly string[]): string =>
    `| ${cells.map((cell) => cell.replaceAll('|', '\\|')).join(' | ')} |`;
  return [head, head.map(() => '---'), ...rows].map(line).join('\n');
}

export const either = (items: readonly string[]): string =>
  new Intl.ListFormat('en-GB', { type: 'disjunction' }).format(items);

export const all = (items: readonly string[]): string => new Intl.ListFormat('en-GB').format(items);

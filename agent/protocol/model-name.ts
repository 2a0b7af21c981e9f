/** Models' names, and the topics that carry one. */

const NAME = /^(?!\s)[^\p{C}]+(?<!\s)$/u;
const MOST_NAME_BYTES = 64;

export const ANY_MODEL = 'any';

export function isAnyModel(name: string | undefined): boolean {
  return !name || name === ANY_MODEL;
}

export function isModelName(text: string): boolean {
  return Buffer.byteLength(text) <= MOST_NAME_BYTES && NAME.test(text) && !isAnyModel(text);
}

export const NAME_RULE = `1 to ${MOST_NAME_BYTES} bytes of printable text, other than "any"`;

/** As one level of a topic. A file may call its model anything, and some brokers take a dot for a slash. */
export const levelOf = (name: string): string => name.replace(/[/+#%]/g, encodeURIComponent).replaceAll('.', '%2E');
export const nameOf = (level: string): string =>
  level.replace(/%(2F|2B|23|25|2E)/g, (code) => decodeURIComponent(code));

/** What a manifest is signed and versioned for: its target, or for a named model the whole topic. */
export function scopeOf(target: string, name: string | undefined): string {
  return name === undefined ? target : `${target}/model/${levelOf(name)}`;
}

/** Where a target's or a scope's message of this kind is retained. */
export function topicOf(scope: string, kind: string): string {
  return parseScope(scope).name === undefined ? `${scope}/${kind}` : scope;
}

export function parseScope(scope: string): { target: string; name?: string } {
  const [, target = scope, level] = /^(.*\/(?:devices|groups)\/[^/]+)\/model\/([^/]+)$/.exec(scope) ?? [];
  return { target, name: level && nameOf(level) };
}

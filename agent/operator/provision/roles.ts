/** What an account on the broker is for. */
export const ACCOUNT_ROLES = ['board', 'operator', 'application'] as const;

export type AccountRole = (typeof ACCOUNT_ROLES)[number];

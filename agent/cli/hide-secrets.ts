/** Every user of the machine can read a command line in the process list. */

/** A login or a query in an address may be secret, so only its host is kept. */
const SECRET_ADDRESS = /:\/\/(?:.*@)?([^/?]*).*/s;

/** Overwrites the command line if it holds such an address. `process.argv` keeps its copy. */
export function hideSecretArguments(args: readonly string[]): void {
  const shown = args.map((arg) => (/:\/\/.*[@?]/s.test(arg) ? arg.replace(SECRET_ADDRESS, '://$1') : arg));
  if (shown.some((arg, index) => arg !== args[index])) process.title = ['hexling', ...shown].join(' ');
}

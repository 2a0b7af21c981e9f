import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';

let collect: (() => void) | undefined;

/**
 * In this thread. V8 lets 64 MB of dead buffers pile up first, and a shared memory is unmapped only once every thread
 * that saw it has collected, which an idle one never does.
 */
export function collectGarbage(): void {
  if (!collect) {
    setFlagsFromString('--expose-gc');
    collect = runInNewContext('gc') as () => void;
  }
  collect();
}

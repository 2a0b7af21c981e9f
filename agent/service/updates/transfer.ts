/** Brings a signed message's file onto the disk, verified: a model, or a release of the agent. */
import { assemble, download } from '../../model/hub/download.js';
import type { PartialFile } from '../../model/hub/partial-file.js';
import type { Progress } from '../../model/progress.js';
import { OVER_MQTT, type SourcedFile } from '../../protocol/manifest.js';
import type { Problem } from '../../protocol/problem.js';
import type { Agent } from '../agent.js';
import { receiveChunks } from './chunk-receiver.js';

export interface TransferOptions {
  readonly signal: AbortSignal;
  /** With a problem while nothing comes. */
  readonly onBytes: (bytes: number, problem?: Problem) => void;
}

export async function transfer(
  agent: Agent,
  wanted: SourcedFile,
  path: string,
  options: TransferOptions,
): Promise<void> {
  const { name, size, sha256, source } = wanted;
  const { signal, onBytes } = options;
  const { link, topic } = agent;
  const bytesPerSecond = agent.config.updates.rate_mb_per_second * 1e6;
  const file = { path, size, digest: { algorithm: 'sha256', hex: sha256 } } as const;
  if (source !== OVER_MQTT) {
    const onProgress = ({ stage, done, note }: Progress): void => {
      if (note) agent.log.warn(`Fetching ${name}: ${note}`);
      if (stage === 'download')
        onBytes(done, note && done === 0 ? { code: 'download_failed', message: note } : undefined);
    };
    return download({ ...file, url: source, tail: wanted.mmproj }, { signal, bytesPerSecond, onProgress });
  }
  const remedy = `Run \`hexling model serve\` with it, and check the broker's access rules for ${topic}/fetch.`;
  const noSender = { code: 'no_sender', message: `Nobody sends the file over MQTT. ${remedy}` };
  const fill = (part: PartialFile): Promise<void> => {
    onBytes(part.size);
    const onSilence = (): void => onBytes(part.size, noSender);
    return receiveChunks(part, { link, topic, sha256, size, bytesPerSecond, signal, onBytes, onSilence });
  };
  await assemble(file, { name: () => 'the file sent over MQTT', fill }, { signal });
}

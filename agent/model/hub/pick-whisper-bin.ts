/** Which of a repository's files for whisper.cpp, `ggml-NAME.bin`, is the one that someone asked for. */
import type { RemoteFile } from './repository.js';

const nameOf = (text: string): string => text.toLowerCase().replace(/^ggml-|\.bin$/g, '');

/** By their NAME, such as `base.en-q8_0`. */
export function whisperBins(files: readonly RemoteFile[]): Map<string, RemoteFile> {
  return new Map(files.filter(({ path }) => /^ggml-[^/]+\.bin$/.test(path)).map((file) => [nameOf(file.path), file]));
}

/** `wanted` is a NAME or a file's name. Without it, the only such file. */
export function pickWhisperBin(files: readonly RemoteFile[], wanted?: string): RemoteFile | undefined {
  const bins = whisperBins(files);
  if (wanted !== undefined) return bins.get(nameOf(wanted));
  return bins.size === 1 ? [...bins.values()][0] : undefined;
}

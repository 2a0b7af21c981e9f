/** Which of a repository's GGUF files is the model that someone asked for. */
import { basename } from 'node:path';
import { HexlingError } from '../../errors.js';
import type { RemoteFile } from './repository.js';

/** One model: a file, or the files of a split set in order. */
export interface GgufSet {
  /** The path without the split numbers and the extension. */
  readonly name: string;
  /** As the name gives it, in upper case: `Q4_K_M`. */
  readonly quant?: string;
  readonly files: RemoteFile[];
  readonly expectedFiles: number;
}

/** With no type named: small and good first, and only types that we run. */
const PREFERRED = [
  'Q4_K_M Q4_0 Q4_K_S Q4_K Q4 IQ4_NL IQ4_XS Q4_1 Q4_K_L Q4_K_XL',
  'Q5_K_M Q5_K_S Q5_K Q5 Q5_0 Q5_1 Q6_K Q6 Q8_0 Q8 F16 BF16 F32',
].flatMap((line) => line.split(' '));

/** Vision projectors, vocabularies and the models that draft for another come as GGUF too. */
const COMPANION = /(^|[-_.])(mmproj|vocab)([-_.]|$)|^(mtp|draft)[-_.]|(^|[-_.])(eagle3|dflash|dspark)([-_.]|$)/i;
/** So does an importance matrix. With a quantized type beside it, the word only says how a model was made. */
const IMATRIX = /(^|[-_.])imatrix([-_.]|$)/i;
const QUANT = /(?<![a-z0-9])((?:i|t)?q\d(?:_[a-z0-9]{1,3})*|b?fp?(?:16|32)|mxfp4)(?![a-z0-9])/gi;

/** A second recipe beside the plain file of the same type, which is then the one meant by the type alone. */
const VARIANT = /[-_.](UD|i1|imat|imatrix)([-_.]|$)/i;

/** Types that we do not run, so that gigabytes are not fetched to find that out. */
const NOT_RUN = /^(I?Q[123](_|$)|TQ|MXFP4|Q4_0_\d)/;

export function normalizeQuant(quant: string): string {
  return quant.toUpperCase().replace(/^FP(16|32)$/, 'F$1');
}

export function ggufSets(files: readonly RemoteFile[]): GgufSet[] {
  const sets = new Map<string, GgufSet>();
  for (const file of files.toSorted((a, b) => (a.path < b.path ? -1 : 1))) {
    const [, name, count] = /^(.*?)(?:-\d{5}-of-(\d{5}))?\.gguf$/i.exec(file.path) ?? [];
    if (name === undefined || COMPANION.test(basename(name))) continue;
    const quant = name.match(QUANT)?.at(-1);
    if (IMATRIX.test(basename(name)) && !/q/i.test(quant ?? '')) continue;
    const key = `${name}/${count}`;
    const set = sets.get(key) ?? {
      name,
      quant: quant && normalizeQuant(quant),
      files: [],
      expectedFiles: Number(count ?? 1),
    };
    set.files.push(file);
    sets.set(key, set);
  }
  return [...sets.values()];
}

/** The words that select each set, for a message. */
export function describeChoices(sets: readonly GgufSet[]): string {
  const isUnique = (quant?: string) => sets.filter((set) => set.quant === quant).length === 1;
  const names = sets.map((set) => (set.quant && isUnique(set.quant) ? set.quant : `${basename(set.name)}.gguf`));
  return [...new Set(names)].join(', ');
}

function matching(sets: readonly GgufSet[], wanted: string): GgufSet[] {
  const byQuant = sets.filter((set) => set.quant === normalizeQuant(wanted));
  const plain = byQuant.filter((set) => !VARIANT.test(basename(set.name)));
  if (plain.length > 0) return plain;
  if (byQuant.length > 0) return byQuant;
  const tail = wanted.toLowerCase().replace(/(-\d{5}-of-\d{5})?\.gguf$/, '');
  const names = sets.map((set) => basename(set.name).toLowerCase());
  const exact = sets.filter((_, index) => names[index] === tail);
  return exact.length > 0 ? exact : sets.filter((_, index) => names[index].endsWith(`-${tail}`));
}

/** `wanted` is a type, a file's name or the end of one (`UD-Q4_K_XL`). Undefined when nothing matches. */
export function pickGguf(repository: string, sets: readonly GgufSet[], wanted?: string): GgufSet | undefined {
  const quant = wanted ?? PREFERRED.find((each) => sets.some((set) => set.quant === each));
  const matches = quant === undefined ? sets.filter((set) => set.quant === undefined) : matching(sets, quant);
  if (new Set(matches.map((set) => basename(set.name))).size > 1) {
    const names = matches.map((set) => `${basename(set.name)}.gguf`).join(', ');
    throw new HexlingError(
      'model_not_found',
      `${repository} has several such models; write hf:${repository}:FILE with one of ${names}`,
    );
  }
  if (NOT_RUN.test(matches[0]?.quant ?? '')) {
    const others = describeChoices(sets.filter((set) => !NOT_RUN.test(set.quant ?? ''))) || 'another repository';
    throw new HexlingError('unsupported_model', `${matches[0].quant} weights are not supported; choose ${others}`);
  }
  // Some repositories hold a model both whole and split.
  const whole = matches.filter((set) => set.files.length === set.expectedFiles);
  if (matches.length > 0 && whole.length === 0) {
    const [{ name, files, expectedFiles }] = matches;
    throw new HexlingError(
      'model_not_found',
      `${repository} has only ${files.length} of the ${expectedFiles} files of ${name}; choose another type`,
    );
  }
  return whole.sort((a, b) => a.files.length - b.files.length)[0];
}

/** Brings a repository's model into a local folder: its GGUF if it has the one asked for, else its safetensors, converted. */
import { readdir, rm } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { HexlingError } from '../../errors.js';
import { adapterError, isAdapterFile } from '../convert/adapter.js';
import { convertModel, openSource } from '../convert/convert.js';
import { describeLeftOut } from '../convert/left-out.js';
import { asWeightType, DEFAULT_QUANT } from '../convert/recipes.js';
import { describeFolder } from '../convert/safetensors-source.js';
import { SMALL_FILES } from '../convert/tokenizer.js';
import { writeModel } from '../convert/write-model.js';
import { sizeOf, withLock } from '../disk.js';
import { readGgufMetadata } from '../gguf/reader.js';
import { report } from '../progress.js';
import { INDEX_FILE, SINGLE_FILE, shardNames } from '../safetensors/reader.js';
import { couldSee, projectorPathOf, projectorsAmong } from '../vision/projector.js';
import { WEIGHT_TYPE_NAMES, type WeightType } from '../weight-types.js';
import { describeChoices, type GgufSet, ggufSets, pickGguf } from './pick-gguf.js';
import { pickWhisperBin, whisperBins } from './pick-whisper-bin.js';
import { readReceipt, verifyPulled, writeReceipt } from './receipt.js';
import { type HubOptions, type RemoteFile, Repository } from './repository.js';
import { type HubModel, modelFolder, receiptKey } from './spec.js';

export interface PullOptions extends HubOptions {
  /** Holds every pulled model. */
  readonly folder: string;
  /** Asks the hub again and checks every hash, even if the model is here. */
  readonly refresh?: boolean;
  /** The caller runs `verifyPulled` itself, after it has loaded the model. */
  readonly verifiesLater?: boolean;
}

const SOURCE_FOLDER = 'safetensors';
const SOURCE_KEY = 'source';
/** Says that the hub has no GGUF to prefer, so any type can be made with no network. */
const ONLY_SAFETENSORS_KEY = 'only-safetensors';
/** What a conversion starts from when a repository has no safetensors, best first. */
const FINEST = ['BF16', 'F16', 'F32', 'Q8_0'];

function hasSafetensors(files: readonly RemoteFile[]): boolean {
  return (
    files.some(({ path }) => path === 'config.json') &&
    files.some(({ path }) => /^[^/]+\.safetensors$/.test(path) && !isAdapterFile(path))
  );
}

function receiptEntry(path: string, { digest }: RemoteFile): { path: string; sha256?: string } {
  return { path, sha256: digest.algorithm === 'sha256' ? digest.hex.toLowerCase() : undefined };
}

function nothingSuitable({ repository, quant }: HubModel, files: readonly RemoteFile[]): HexlingError {
  const sets = ggufSets(files);
  if (sets.length === 0 && !hasSafetensors(files) && files.some(({ path }) => isAdapterFile(path)))
    return adapterError(repository);
  const bins = [...whisperBins(files).keys()];
  const offers = [
    ...(bins.length > 0 ? [`it has whisper.cpp's ${bins.join(', ')}`] : []),
    ...(sets.length > 0 ? [`it has ${describeChoices(sets)}`] : []),
    ...(hasSafetensors(files) ? [`its safetensors can be converted to ${WEIGHT_TYPE_NAMES.join(', ')}`] : []),
  ];
  const fault =
    offers.length === 0
      ? 'has neither a GGUF model nor safetensors with a config.json; choose another repository'
      : `has no ${quant ?? 'usual'} model: ${offers.join(', and ')}; write one of those after hf:${repository}:`;
  return new HexlingError('model_not_found', `${repository} ${fault}`);
}

class Pull {
  private readonly folder: string;

  constructor(
    private readonly model: HubModel,
    private readonly options: PullOptions,
  ) {
    this.folder = modelFolder(options.folder, model);
  }

  /** Runs `make` unless its result is here, or arrives while we wait for another process. */
  async once(key: string, make: () => Promise<string>): Promise<string> {
    const found = await this.find(key, this.options.verifiesLater);
    return found ?? withLock(this.folder, this.options, async () => (await this.find(key)) ?? make());
  }

  async runnable(): Promise<string> {
    const { repository, quant } = this.model;
    const type = quant === undefined ? DEFAULT_QUANT : asWeightType(quant);
    if (type && (await this.find(ONLY_SAFETENSORS_KEY))) return this.convert(type);
    const hub = new Repository(repository, this.options);
    const files = await hub.list();
    const set = pickGguf(repository, ggufSets(files), quant);
    if (set) return this.fetchGguf(hub, set, files, receiptKey(this.model));
    const converts = type !== undefined && hasSafetensors(files);
    const bin = converts ? undefined : pickWhisperBin(files, quant);
    if (bin) return this.fetchWhisperBin(hub, bin);
    if (!converts) throw nothingSuitable(this.model, files);
    await this.fetchSafetensors(hub, files);
    return this.convert(type);
  }

  async source(): Promise<string> {
    const hub = new Repository(this.model.repository, this.options);
    const files = await hub.list();
    if (hasSafetensors(files)) return this.fetchSafetensors(hub, files);
    const sets = ggufSets(files);
    const set = pickGguf(
      hub.id,
      sets,
      FINEST.find((quant) => sets.some((each) => each.quant === quant)),
    );
    if (!set) throw nothingSuitable(this.model, files);
    return this.fetchGguf(hub, set, files, SOURCE_KEY);
  }

  private async find(key: string, skipsHashes = false): Promise<string | undefined> {
    const path = this.options.refresh ? undefined : await readReceipt(this.folder, key);
    return path && (skipsHashes || (await verifyPulled(path, this.options))) ? path : undefined;
  }

  private async fetchGguf(
    hub: Repository,
    { files }: GgufSet,
    all: readonly RemoteFile[],
    key: string,
  ): Promise<string> {
    await hub.fetch(files, this.folder);
    const [best] = projectorsAmong(
      files[0].path,
      all.map(({ path }) => path),
    );
    const model = join(this.folder, basename(files[0].path));
    // What is wrong with the model itself is said when it is opened.
    const isOfUse = best !== undefined && (await readGgufMetadata(model).then(couldSee, () => false));
    const projector = all.filter(({ path }) => isOfUse && path === best);
    if (isOfUse) await hub.fetch(projector, this.folder);
    const entries = [...files, ...projector].map((file) => receiptEntry(basename(file.path), file));
    return writeReceipt(this.folder, key, entries[0].path, entries);
  }

  /** The weights keep their types, so the download itself is of no further use. */
  private async fetchWhisperBin(hub: Repository, bin: RemoteFile): Promise<string> {
    const [path, file] = [join(this.folder, bin.path), bin.path.replace(/\.bin$/, '.gguf')];
    await hub.fetch([bin], this.folder);
    await this.removePartial();
    await writeModel(await openSource(path), new Map(), join(this.folder, file), this.options);
    await rm(path);
    return writeReceipt(this.folder, receiptKey(this.model), file, [{ path: file }]);
  }

  /** We hold the lock, so a half-written file is one whose writer was killed. */
  private async removePartial(): Promise<void> {
    for (const entry of await readdir(this.folder)) if (entry.endsWith('.partial')) await rm(join(this.folder, entry));
  }

  private async fetchSafetensors(hub: Repository, files: readonly RemoteFile[]): Promise<string> {
    const folder = join(this.folder, SOURCE_FOLDER);
    const atRoot = files.filter(({ path }) => !path.includes('/'));
    const small = files.filter(({ path }) => path === INDEX_FILE || SMALL_FILES.includes(path));
    for (const file of small) await hub.fetch([file], dirname(join(folder, file.path)));
    const shards = (
      await shardNames(
        folder,
        atRoot.map(({ path }) => path),
      )
    ).map((name) => {
      const shard = atRoot.find(({ path }) => path === name);
      if (!shard)
        throw new HexlingError('model_not_found', `${hub.id} lacks the shard ${name}; choose another repository`);
      return shard;
    });
    const names = [...small, ...shards].map(({ path }) => path);
    // Left by an older version of the repository, these would be read in place of the new files.
    for (const name of [SINGLE_FILE, INDEX_FILE, ...SMALL_FILES]) {
      if (!names.includes(name)) await rm(join(folder, name), { force: true });
    }
    // Refuses a model that we cannot convert before gigabytes are fetched for it.
    await describeFolder(folder);
    await hub.fetch(shards, folder);
    const paths = [...small, ...shards].map((file) => receiptEntry(join(SOURCE_FOLDER, file.path), file));
    if (ggufSets(files).length === 0) await writeReceipt(this.folder, ONLY_SAFETENSORS_KEY, SOURCE_FOLDER, paths);
    return writeReceipt(this.folder, SOURCE_KEY, SOURCE_FOLDER, paths);
  }

  private async convert(type: WeightType): Promise<string> {
    const name = basename(this.model.repository);
    const file = `${name}-${type}.gguf`;
    await this.removePartial();
    const converted = receiptKey({ ...this.model, quant: type });
    const isThere = await this.find(converted);
    if (!isThere) {
      const [source, out] = [join(this.folder, SOURCE_FOLDER), join(this.folder, file)];
      const leftOut = describeLeftOut(await convertModel(source, out, type, { ...this.options, name }));
      if (leftOut) report(this.options, 'convert', file, 1, 1, leftOut);
    }
    const projector = projectorPathOf(file);
    const hasProjector = (await sizeOf(join(this.folder, projector))) !== undefined;
    const written = [{ path: file }, ...(hasProjector ? [{ path: projector }] : [])];
    if (!isThere) await writeReceipt(this.folder, converted, file, written);
    return writeReceipt(this.folder, receiptKey(this.model), file, written);
  }
}

/** The path of a GGUF file, the first of a split set. */
export function pullModel(model: HubModel, options: PullOptions): Promise<string> {
  const pull = new Pull(model, options);
  return pull.once(receiptKey(model), () => pull.runnable());
}

/** The repository's most precise form: a folder of safetensors, or else its finest GGUF file. */
export function pullSource(model: HubModel, options: PullOptions): Promise<string> {
  const pull = new Pull(model, options);
  return pull.once(SOURCE_KEY, () => pull.source());
}

/** The plugin's end of the protocol, for a plugin written in TypeScript: serves any `Backend` on the inherited channel. */
import { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { messageOf } from '../../errors.js';
import type { Layer } from '../../model/ops.js';
import type { Backend, Capabilities } from '../backend.js';
import type { Finding } from '../finding.js';
import type { LayerPeaks } from '../peaks.js';
import { decode, MalformedFrame } from './codec.js';
import { CHANNEL, encodeFrame, FrameSplitter, type Header, PROTOCOL_VERSION } from './frames.js';
import * as messages from './messages.js';

export interface ServedBackend extends Backend {
  open(session: messages.PluginSession): Promise<Capabilities & { readonly facts?: messages.Figures }>;
  layerFacts?(layerId: number): messages.Figures;
  prepare?(layers: readonly Layer[], bytesPerSecond: number): Promise<void>;
  setPeaks?(peaks: readonly LayerPeaks[]): Promise<void>;
  diagnose?(): Promise<Finding[]>;
}

/** Before slow work such as compiling: moves the current call's deadline to at least `seconds` from now. */
export type Busy = (seconds: number, what: string) => void;

type Handler = (call: number, payload: Buffer) => Promise<Buffer>;

function on<In, Out>(message: messages.Message<In, Out>, answer: (request: In) => Promise<Out>): [number, Handler] {
  const handler: Handler = async (call, payload) =>
    encodeFrame(messages.OK.type, call, message.reply, await answer(decode(message.request, payload)));
  return [message.type, handler];
}

function handlersFor(backend: ServedBackend): Map<number, Handler> {
  return new Map([
    on(messages.DIAGNOSE, async () => (await backend.diagnose?.()) ?? []),
    on(messages.OPEN, async (session) => ({ facts: {}, ...(await backend.open(session)), name: backend.name })),
    on(messages.LOAD, (layer) => backend.load(layer).then(() => backend.layerFacts?.(layer.id) ?? {})),
    on(messages.DROP, (layerId) => backend.drop(layerId)),
    on(messages.RUN, (request) => backend.run(request)),
    on(messages.COPY, ({ from, to, length }) => backend.copy(from, to, length)),
    on(messages.SAVE, async ({ layerId, slot, length }) => (await backend.save(layerId, slot, length)).ops),
    on(messages.RESTORE, ({ layerId, slot, length, ops }) => backend.restore(layerId, slot, { length, ops })),
    on(messages.SET_POWER, (mode) => backend.setPower(mode)),
    on(messages.PREPARE, async ({ layers, bytesPerSecond }) => backend.prepare?.(layers, bytesPerSecond)),
    on(messages.SET_PEAKS, async (peaks) => backend.setPeaks?.(peaks)),
  ]);
}

/** Answers requests until the agent closes the channel or dies, then closes the back end and exits. */
export function servePlugin(
  create: (busy: Busy) => ServedBackend,
  channel: Duplex = new Socket({ fd: CHANNEL }),
): void {
  let current = 0;
  const { BUSY, ERROR } = messages;
  const backend = create((seconds, what) =>
    channel.write(encodeFrame(BUSY.type, current, BUSY.payload, { seconds, what })),
  );
  const handlers = handlersFor(backend);
  const refuse = (error: unknown) => encodeFrame(ERROR.type, current, ERROR.payload, messageOf(error));

  function checkHeader({ version, call }: Header): void {
    current = call;
    if (version === PROTOCOL_VERSION) return;
    throw new MalformedFrame(`the agent speaks protocol ${version} and this plugin ${PROTOCOL_VERSION}`);
  }

  async function answer({ type, call }: Header, payload: Buffer): Promise<void> {
    const handler = handlers.get(type);
    channel.write(handler ? await handler(call, payload).catch(refuse) : refuse(`unknown request type ${type}`));
  }

  const splitter = new FrameSplitter(checkHeader, answer);
  channel.on('data', (chunk: Buffer) => {
    try {
      splitter.push(chunk);
    } catch (error) {
      channel.end(refuse(error), () => process.exit(1));
    }
  });
  // A broken channel closes too.
  channel.on('error', () => {}).on('close', () => backend.close().finally(() => process.exit(0)));
}

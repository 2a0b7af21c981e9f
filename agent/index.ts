/** What an application imports from `hexling`. Loading it loads no model code. */

export { type ErrorCode, HexlingError, type TokenCounts } from './errors.js';
export type { Segment } from './operator/client/answer-segments.js';
export {
  type AnswerStream,
  type AskOptions,
  type Embeddings,
  type EmbedOptions,
  HexlingClient,
  type Prompt,
  type Recording,
  type Texts,
  type TranscribeOptions,
} from './operator/client/client.js';
export type { ConnectOptions } from './operator/client/connect.js';
export { type ImagePart, imagePart } from './operator/client/image-part.js';
export type { DoneMessage, TranscriptMessage } from './protocol/messages.js';
export type { ToolCallMessage } from './protocol/tools.js';

/** What an application imports from `hexling`. Loading it loads no model code. */

export { type ErrorCode, HexlingError } from './errors.js';
export { type AnswerStream, type AskOptions, HexlingClient, type Prompt } from './operator/client/client.js';
export type { ConnectOptions } from './operator/client/connect.js';
export type { DoneMessage } from './protocol/messages.js';
export type { ToolCallMessage } from './protocol/tools.js';

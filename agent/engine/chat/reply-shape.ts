/** What a reply may consist of. Its grammar and its reader both go by this. */
import type { Schema } from '../grammar/schema.js';
import type { Tags } from './reply-tags.js';
import type { ThoughtFormat } from './thought-formats.js';
import type { ToolFormat } from './tool-formats.js';

export interface Calling {
  readonly format: ToolFormat;
  /** The parameters of each tool, by its name. */
  readonly tools: ReadonlyMap<string, Schema>;
  readonly required: boolean;
  readonly several: boolean;
}

export interface ReplyShape {
  readonly tags: Tags;
  /** Absent if there can be none. The prompt may have begun it, or the request turned it off. */
  readonly thought?: ThoughtFormat & { readonly isBegun: boolean; readonly isWanted: boolean };
  /** Absent if no call may be made. */
  readonly calls?: Calling;
  /** Of the text. */
  readonly schema?: Schema;
  /** The beginning of the text, if the prompt has written that for the model. */
  readonly begun: string;
  /** The prompt ends within the text or the thought, so white space at the start belongs to it. */
  readonly continues: boolean;
}

export const SCHEMA = 'the schema';
export const parametersOf = (name: string): string => `the parameters of the tool ${name}`;

/** What a request may ask of an answer beyond text: a format, calls of tools, and thinking. */

export type JsonSchema = Readonly<Record<string, unknown>>;

export interface Tool {
  readonly name: string;
  readonly description?: string;
  /** The schema of its arguments. Without one it takes none. */
  readonly parameters?: JsonSchema;
  /** Refuses a keyword that cannot be enforced, in place of passing over it. */
  readonly strict?: boolean;
}

export interface ToolCall {
  readonly id: string;
  readonly name: string;
  /** A JSON object, as text. */
  readonly arguments: string;
}

export type ToolChoice = 'auto' | 'none' | 'required' | { readonly name: string };

/** These need a prompt of messages, except for `schema`. */
export interface ReplyOptions {
  /** The answer's text is JSON that fits it. */
  readonly schema?: JsonSchema;
  readonly tools?: readonly Tool[];
  readonly toolChoice?: ToolChoice;
  readonly parallelToolCalls?: boolean;
  /** Whether a reasoning model thinks first. By default its template decides. */
  readonly thinking?: boolean;
  /** For the chat template, by its own names. */
  readonly templateVariables?: Readonly<Record<string, unknown>>;
  readonly onReasoning?: (text: string) => void;
}

/** Between OpenAI's names for formats, tools and thinking, and the engine's. */
import type { ReplyOptions, ToolCall } from '../../engine/chat/types.js';
import type { ChatMessage, Image } from '../../engine/types.js';
import type { PromptMessage } from '../../protocol/prompt.js';
import type { ToolCallMessage } from '../../protocol/tools.js';

type ContentParts = Exclude<NonNullable<PromptMessage['messages']>[number]['content'], string | undefined>;

/** Text that follows text starts a new line. */
function contentOf(pieces: readonly (string | Image)[]): Pick<ChatMessage, 'content' | 'parts'> {
  const texts = pieces.filter((piece) => typeof piece === 'string');
  const parts = pieces.map((piece, at) =>
    typeof piece === 'string' && typeof pieces[at - 1] === 'string' ? `\n${piece}` : piece,
  );
  return { content: texts.join('\n'), ...(texts.length < pieces.length && { parts }) };
}

/** `transcripts` are those of the audio parts, in their order. `pictures` are by what stands for them in the prompt. */
export function chatMessagesOf(
  { messages, prompt = '' }: PromptMessage,
  transcripts: readonly string[],
  pictures: ReadonlyMap<string, Uint8Array> = new Map(),
): ChatMessage[] {
  if (!messages) return [{ role: 'user', content: prompt }];
  let heard = 0;
  const pieceOf = (part: ContentParts[number]): string | Image => {
    if (part.type !== 'image_url') return part.type === 'text' ? part.text : transcripts[heard++];
    const { url, detail } = part.image_url;
    return {
      data: pictures.get(url) as Uint8Array,
      detail: detail === 'high' || detail === 'original' ? 'high' : 'low',
    };
  };
  return messages.map(({ role, name, content = '', reasoning_content, tool_calls, tool_call_id }) => ({
    role: role === 'developer' ? 'system' : role,
    ...(Array.isArray(content) ? contentOf(content.map(pieceOf)) : { content }),
    name,
    reasoning: reasoning_content,
    toolCalls: tool_calls?.map((call) => ({ id: call.id, ...call.function })),
    toolCallId: tool_call_id,
  }));
}

export function replyOptionsOf(prompt: PromptMessage): ReplyOptions {
  const { response_format: format, tool_choice: choice, reasoning_effort: effort } = prompt;
  return {
    schema: format?.type === 'json_object' ? { type: 'object' } : format?.json_schema?.schema,
    tools: prompt.tools?.map((tool) => tool.function),
    toolChoice: typeof choice === 'object' ? choice.function : choice,
    parallelToolCalls: prompt.parallel_tool_calls,
    thinking: prompt.enable_thinking ?? prompt.chat_template_kwargs?.enable_thinking ?? (effort && effort !== 'none'),
    templateVariables: prompt.chat_template_kwargs,
  };
}

export function toolCallMessageOf({ id, ...call }: ToolCall): ToolCallMessage {
  return { id, type: 'function', function: call };
}

/** Between OpenAI's names for formats, tools and thinking, and the engine's. */
import type { ReplyOptions, ToolCall } from '../../engine/chat/types.js';
import type { ChatMessage } from '../../engine/types.js';
import type { PromptMessage } from '../../protocol/prompt.js';
import type { ToolCallMessage } from '../../protocol/tools.js';

/** `transcripts` are those of the audio parts, in their order. */
export function chatMessagesOf(
  { messages, prompt = '' }: PromptMessage,
  transcripts: readonly string[],
): ChatMessage[] {
  if (!messages) return [{ role: 'user', content: prompt }];
  let heard = 0;
  return messages.map(({ role, name, content = '', reasoning_content, tool_calls, tool_call_id }) => ({
    role: role === 'developer' ? 'system' : role,
    content: Array.isArray(content)
      ? content.map((part) => (part.type === 'text' ? part.text : transcripts[heard++])).join('\n')
      : content,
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
  };
}

export function toolCallMessageOf({ id, ...call }: ToolCall): ToolCallMessage {
  return { id, type: 'function', function: call };
}

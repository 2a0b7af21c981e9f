// Each client asks two questions on its default settings, runs the calls, and prints the pieces of text that came.
import { createOpenAI } from '@ai-sdk/openai';
import { HumanMessage } from '@langchain/core/messages';
import { tool as langchainTool } from '@langchain/core/tools';
import { ChatOpenAI } from '@langchain/openai';
import { stepCountIs, streamText, tool } from 'ai';
import OpenAI from 'openai';
import { z } from 'zod';

const server = { baseURL: process.env.SERVER, apiKey: 'unused' };
const schema = z.object({ zone: z.int() });
const parameters = z.toJSONSchema(schema);
const read = ({ zone }) => `zone ${zone} has 4${zone}`;

async function openaiChat(questions, onText) {
  const tools = [{ type: 'function', function: { name: 'read', function: read, parse: JSON.parse, parameters } }];
  let messages = [];
  for (const content of questions) {
    const body = { model: 'any', stream: true, tools, messages: [...messages, { role: 'user', content }] };
    const runner = new OpenAI(server).chat.completions.runTools(body).on('content', onText);
    await runner.done();
    messages = runner.messages;
  }
}

async function openaiResponses(questions, onText) {
  const tools = [{ type: 'function', name: 'read', parameters }];
  const input = [];
  for (const content of questions) {
    for (let pending = [{ role: 'user', content }]; pending.length > 0; ) {
      input.push(...pending);
      const stream = new OpenAI(server).responses.stream({ model: 'any', input, tools });
      const { output } = await stream.on('response.output_text.delta', ({ delta }) => onText(delta)).finalResponse();
      input.push(...output);
      pending = output
        .filter(({ type }) => type === 'function_call')
        .map((call) => ({
          type: 'function_call_output',
          call_id: call.call_id,
          output: read(JSON.parse(call.arguments)),
        }));
    }
  }
}

async function langchain(questions, onText) {
  const reader = langchainTool(read, { name: 'read', description: 'Reads a zone', schema });
  const model = new ChatOpenAI({ model: 'any', apiKey: 'unused', configuration: server }).bindTools([reader]);
  const messages = [];
  for (const question of questions) {
    messages.push(new HumanMessage(question));
    while (messages.at(-1).type !== 'ai') {
      let whole;
      for await (const chunk of await model.stream(messages)) {
        onText(chunk.text);
        whole = whole?.concat(chunk) ?? chunk;
      }
      messages.push(whole, ...(await Promise.all(whole.tool_calls.map((call) => reader.invoke(call)))));
    }
  }
}

const vercel = (model) => async (questions, onText) => {
  const tools = { read: tool({ inputSchema: schema, execute: read }) };
  const messages = [];
  for (const content of questions) {
    messages.push({ role: 'user', content });
    const result = streamText({ model, messages, tools, stopWhen: stepCountIs(3) });
    for await (const part of result.fullStream) {
      if (part.type === 'error') throw part.error;
      if (part.type === 'text-delta') onText(part.text);
    }
    messages.push(...(await result.response).messages);
  }
};

const clients = {
  'openai, chat': openaiChat,
  'openai, responses': openaiResponses,
  langchain,
  vercel: vercel(createOpenAI(server)('any')),
  'vercel, chat': vercel(createOpenAI(server).chat('any')),
};
const pieces = {};
for (const [name, ask] of Object.entries(clients)) {
  pieces[name] = [];
  await ask([`${name}?`, 'And so?'], (text) => pieces[name].push(text));
}
console.log(JSON.stringify(pieces));

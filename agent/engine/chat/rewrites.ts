/**
 * Ways to say a conversation in a form that a stricter template takes. Many templates refuse, or pass over in silence,
 * what clients send every day. A rewrite loses nothing, and is used only where the template needs it.
 */
import type { ChatMessage } from '../types.js';
import type { Tool, ToolCall } from './types.js';

/** Text, or an image. */
export type Piece = string | object;

export interface Message extends Omit<ChatMessage, 'content' | 'parts' | 'toolCalls'> {
  /** No text is empty or next to another. */
  readonly pieces: readonly Piece[];
  readonly toolCalls: readonly ToolCall[];
}

export interface Chat {
  readonly messages: readonly Message[];
  readonly tools: readonly Tool[];
}

/** Calls as the model would write them. */
export type CallWriter = (calls: readonly ToolCall[]) => string;
export type Rewrite = (chat: Chat, write: CallWriter) => Chat;

export function joinPieces(pieces: readonly Piece[], separator: string): Piece[] {
  const joined: Piece[] = [];
  for (const piece of pieces) {
    if (typeof piece === 'string' && typeof joined.at(-1) === 'string') joined.push(joined.pop() + separator + piece);
    else if (piece !== '') joined.push(piece);
  }
  return joined;
}

function ofMessages(rewrite: (messages: readonly Message[], write: CallWriter) => Message[]): Rewrite {
  return (chat, write) => ({ ...chat, messages: rewrite(chat.messages, write) });
}

function asUser({ pieces }: Pick<Message, 'pieces'>): Message {
  return { role: 'user', pieces, toolCalls: [] };
}

/** `belongs` says whether a message joins the run that the others make. */
function mergeRuns(messages: readonly Message[], belongs: (next: Message, first: Message) => boolean): Message[] {
  const runs: Message[][] = [];
  for (const message of messages) {
    const run = runs.at(-1);
    if (run && belongs(message, run[0])) run.push(message);
    else runs.push([message]);
  }
  return runs.map((run) => {
    const pieces = run.flatMap((message) => message.pieces);
    return { ...run[run.length - 1], pieces: joinPieces(pieces, '\n\n') };
  });
}

/** For each tool's result, the index of the message with its call: the latest with that id, or else with any. */
export function callersOf(
  messages: readonly Pick<ChatMessage, 'role' | 'toolCalls' | 'toolCallId'>[],
): (number | undefined)[] {
  const callerOf = new Map<string | undefined, number>();
  return messages.map(({ role, toolCalls = [], toolCallId }, at) => {
    for (const { id } of toolCalls) callerOf.set(id, at).set(undefined, at);
    return role === 'tool' ? (callerOf.get(toolCallId) ?? callerOf.get(undefined)) : undefined;
  });
}

/** `arrange` orders a message and the results of its calls. A result without a call becomes the user's. */
function byExchange(arrange: (caller: Message, results: Message[]) => Message[]): Rewrite {
  return ofMessages((messages) => {
    const callers = callersOf(messages);
    const results = messages.map((): Message[] => []);
    for (const [at, caller] of callers.entries()) if (caller !== undefined) results[caller].push(messages[at]);
    return messages.flatMap((message, at) => {
      if (message.role !== 'tool') return arrange(message, results[at]);
      return callers[at] === undefined ? [asUser(message)] : [];
    });
  });
}

const withoutEmptyMessages = ofMessages((messages) =>
  messages.filter(
    ({ role, pieces, toolCalls }) => pieces.length + toolCalls.length > 0 || ['user', 'tool'].includes(role),
  ),
);

const withWholeTools: Rewrite = (chat) => {
  const defaults = { description: '', parameters: { type: 'object', properties: {} } };
  const whole = ({ name, description = defaults.description, parameters }: Tool): Tool => ({
    name,
    description,
    parameters: { ...defaults.parameters, ...parameters },
  });
  return { ...chat, tools: chat.tools.map(whole) };
};

/** Mistral's templates want nine letters or digits. */
const withShortIds = ofMessages((messages) => {
  const ids = new Map<string | undefined, string>();
  const short = (id?: string): string => {
    if (!ids.has(id)) ids.set(id, `call${String(ids.size).padStart(5, '0')}`);
    return ids.get(id) as string;
  };
  return messages.map((message) => ({
    ...message,
    toolCalls: message.toolCalls.map((call) => ({ ...call, id: short(call.id) })),
    ...(message.role === 'tool' && { toolCallId: short(message.toolCallId) }),
  }));
});

const withOneLeadingSystem = ofMessages((messages) =>
  mergeRuns(messages, (next, first) => first === messages[0] && first.role === 'system' && next.role === 'system'),
);

const withResultsBehindCalls = byExchange((caller, results) => [caller, ...results]);

const withLaterSystemAsUser = ofMessages((messages) => {
  const start = messages.findIndex(({ role }) => role !== 'system');
  return messages.map((message, at) =>
    start >= 0 && at > start && message.role === 'system' ? asUser(message) : message,
  );
});

const withAlternatingRoles = ofMessages((messages) => {
  const merges = ({ role, toolCalls }: Message): boolean => role !== 'tool' && toolCalls.length === 0;
  const merged = mergeRuns(messages, (next, first) => next.role === first.role && merges(first) && merges(next));
  const start = merged[0]?.role === 'system' ? 1 : 0;
  if (merged[start]?.role === 'assistant') merged.splice(start, 0, asUser({ pieces: [] }));
  return merged;
});

const withOneCallAtATime = byExchange((caller, results) => {
  if (caller.toolCalls.length < 2) return [caller, ...results];
  const places = new Map(caller.toolCalls.map(({ id }, at) => [id, at]));
  const areDistinct = places.size === caller.toolCalls.length;
  const exchanges = caller.toolCalls.map((call, at): Message[] => [
    { ...(at === 0 ? caller : { role: caller.role, pieces: [] }), toolCalls: [call] },
  ]);
  for (const [at, result] of results.entries()) {
    const named = areDistinct ? places.get(result.toolCallId as string) : undefined;
    exchanges[named ?? Math.min(at, exchanges.length - 1)].push(result);
  }
  return exchanges.flat();
});

const withTextBeforeCalls = ofMessages((messages) =>
  messages.flatMap((message): Message | Message[] => {
    if (message.pieces.length === 0 || message.toolCalls.length === 0) return message;
    return [
      { ...message, toolCalls: [] },
      { role: message.role, pieces: [], toolCalls: message.toolCalls },
    ];
  }),
);

const withCallsAsText = ofMessages((messages, write) =>
  messages.map((message) => {
    if (message.toolCalls.length === 0) return message;
    return { ...message, pieces: joinPieces([...message.pieces, write(message.toolCalls)], '\n'), toolCalls: [] };
  }),
);

function withOthersAsUser(roles: readonly string[]): Rewrite {
  return ofMessages((messages) =>
    messages.map((message) => (roles.includes(message.role) ? message : asUser(message))),
  );
}

/** From the mildest to the harshest. After all of them, the user and the assistant take turns with plain text. */
const REWRITES: readonly Rewrite[] = [
  withoutEmptyMessages,
  withWholeTools,
  withShortIds,
  withOneLeadingSystem,
  withResultsBehindCalls,
  withLaterSystemAsUser,
  withAlternatingRoles,
  withOneCallAtATime,
  withTextBeforeCalls,
  withCallsAsText,
  withOthersAsUser(['system', 'user', 'assistant']),
  withOthersAsUser(['user', 'assistant', 'tool']),
];

export function rewrite(chat: Chat, rewrites: readonly Rewrite[], write: CallWriter): Chat {
  // The others may leave two messages of one role side by side.
  const last = rewrites.filter((each) => each === withAlternatingRoles);
  return [...rewrites.filter((each) => !last.includes(each)), ...last].reduce((done, each) => each(done, write), chat);
}

/** Mild rewrites that are enough, none of which can be spared. Undefined if even all of them are not. */
export function chooseRewrites(areEnough: (rewrites: readonly Rewrite[]) => boolean): Rewrite[] | undefined {
  let count = 0;
  while (!areEnough(REWRITES.slice(0, count))) if (++count > REWRITES.length) return undefined;
  let chosen = REWRITES.slice(0, count);
  for (let at = chosen.length - 1; at >= 0; at--) {
    const fewer = chosen.filter((_, other) => other !== at);
    if (areEnough(fewer)) [chosen, at] = [fewer, fewer.length];
  }
  return chosen;
}

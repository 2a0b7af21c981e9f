/** `POST /v1/embeddings`. */
import { randomUUID } from 'node:crypto';
import type { EmbeddingsMessage } from '../../protocol/messages.js';
import { answerCall, type RouteCall } from './call.js';
import { sendJson } from './errors.js';

export async function createEmbeddings(call: RouteCall): Promise<void> {
  const asked = await call.bodies.question('embed', call);
  const { embeddings, model, usage } = await answerCall<EmbeddingsMessage>(call, `embed-${randomUUID()}`, asked);
  const data = embeddings.map((embedding, index) => ({ object: 'embedding', index, embedding }));
  sendJson(call.response, 200, { object: 'list', data, model, usage });
}

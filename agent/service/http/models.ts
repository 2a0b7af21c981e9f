/** `GET /v1/models`, `/v1/models/ID` and `/health`. */
import { unescape as unescapeUrl } from 'node:querystring';
import { HexlingError } from '../../errors.js';
import { quoted } from '../../protocol/fields.js';
import { isAnyModel } from '../../protocol/model-name.js';
import type { HostedModel } from '../models/hosted-model.js';
import { named } from '../models/pick.js';
import type { RouteCall } from './call.js';
import { sendJson } from './errors.js';

function described({ name, task, file }: HostedModel): object {
  // OpenAI has no field for the context, so clients look for OpenRouter's, vLLM's or llama-server's.
  const context = { context_length: file?.context, max_model_len: file?.context, meta: { n_ctx: file?.context } };
  return { id: name, object: 'model', created: 0, owned_by: 'hexling', task, ...context };
}

const notReady = (): HexlingError => new HexlingError('unavailable', 'The models are not loaded. Ask again later.');

export function listModels({ agent, response }: RouteCall): void {
  sendJson(response, 200, { object: 'list', data: agent.models.inForce.map(described) });
}

/** A device's only model goes by any name, as in a request. */
export function showModel({ agent, response }: RouteCall, escapedName: string): void {
  const { inForce, isReady } = agent.models;
  const name = unescapeUrl(escapedName);
  const standsIn = isReady && (isAnyModel(name) || inForce.length === 1);
  const model = named(inForce, name) ?? (standsIn && (inForce.find(({ task }) => task === 'chat') ?? inForce[0]));
  if (model) sendJson(response, 200, described(model));
  else if (isReady)
    throw new HexlingError('model_not_found', `This device has no model ${quoted(name)}. See /v1/models.`);
  else throw notReady();
}

/** A full queue is healthy. */
export function showHealth({ agent, response }: RouteCall): void {
  const [pause] = agent.prompts.pauses;
  if (pause || !agent.models.isReady) throw new HexlingError('unavailable', (pause ?? notReady()).message);
  sendJson(response, 200, { status: 'ok' });
}

/** Cuts a request that is too large for a back end into several, and puts their results together. */
import type { RunOutput, RunRequest } from '../backend/backend.js';
import { AXES } from '../model/ops.js';

/** Speculative rows cannot be cut: a request that has some must fit. */
export function cutToSize(request: RunRequest, maxRows: number, maxOutputs: number): RunRequest[] {
  const rows = request.slots.length;
  if (rows <= maxRows && request.outputs.length <= maxOutputs) return [request];
  const pieces: RunRequest[] = [];
  const [width, sideWidth] = [request.input.length / rows, (request.side?.length ?? 0) / rows];
  for (let start = 0, returned = 0; start < rows; ) {
    const end = Math.min(start + maxRows, request.outputs[returned + maxOutputs] ?? rows);
    const outputs = request.outputs.subarray(returned, returned + maxOutputs).filter((row) => row < end);
    pieces.push({
      ...request,
      slots: request.slots.subarray(start, end),
      positions: request.positions.subarray(start, end),
      tokens: request.tokens.subarray(start, end),
      input: request.input.subarray(start * width, end * width),
      coordinates: request.coordinates?.subarray(start * AXES, end * AXES),
      side: request.side?.subarray(start * sideWidth, end * sideWidth),
      outputs: outputs.map((row) => row - start),
      chain: end === rows ? request.chain : 0,
    });
    start = end;
    returned += outputs.length;
  }
  return pieces;
}

function join<T extends Float32Array | Int32Array>(
  Type: new (length: number) => T,
  parts: readonly (T | undefined)[],
): T {
  const joined = new Type(parts.reduce((sum, part) => sum + (part?.length ?? 0), 0));
  let at = 0;
  for (const part of parts.filter((each) => each !== undefined)) {
    joined.set(part, at);
    at += part.length;
  }
  return joined;
}

export function joinPieces(pieces: readonly RunOutput[]): RunOutput {
  if (pieces.length === 1) return pieces[0];
  const all = <Part extends keyof RunOutput>(part: Part) => pieces.map((piece) => piece[part]);
  const { ids, hidden, side } = pieces[pieces.length - 1];
  return {
    output: join<Float32Array>(Float32Array, all('output')),
    ids: ids && join<Int32Array>(Int32Array, all('ids')),
    hidden: hidden && join<Float32Array>(Float32Array, all('hidden')),
    side: side && join<Float32Array>(Float32Array, all('side')),
  };
}

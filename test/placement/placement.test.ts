import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { HexlingError } from '../../agent/errors.js';
import { openModel } from '../../agent/model/model.js';
import { OP_NAMES } from '../../agent/model/ops.js';
import { WEIGHT_TYPE_NAMES } from '../../agent/model/weight-types.js';
import { type Ability, assignLayers, residentBytes } from '../../agent/placement/assign.js';
import { formatPlacement, type PlacementItem, parsePlacement } from '../../agent/placement/notation.js';
import { generateModel } from '../support/generated-model.js';

const spec = { family: 'llama', blocks: 6, type: 'Q8_0', types: { 'blk.2.ffn_up': 'Q5_0' } } as const;
const { layers } = await openModel(await generateModel(spec));
const session = { context: 64, slots: 2 };
const ANYTHING: Ability = { ops: OP_NAMES, weightTypes: WEIGHT_TYPE_NAMES, memoryBytes: 1e12 };

function place(text: string, htp: Partial<Ability> = {}): string {
  const abilityOf = (backend: string) => (backend === 'htp' ? { ...ANYTHING, ...htp } : ANYTHING);
  return formatPlacement(assignLayers(parsePlacement(text) as PlacementItem[], layers, session, abilityOf), layers);
}

describe('a placement', () => {
  test.each([
    ['cpu', 'cpu:embed,cpu:0-5,cpu:head'],
    ['opencl', 'opencl:embed,opencl:0-5,opencl:head'],
    ['htp:0-2,htp.1:3-5,opencl:head', 'cpu:embed,htp:0-2,htp.1:3-5,opencl:head'],
    [' HTP.0 : 1 - 2 , OpenCL:4\r\n', 'cpu:embed,cpu:0,htp:1-2,cpu:3,opencl:4,cpu:5,cpu:head'],
    ['htp:embed-1,opencl:5-head', 'htp:embed,htp:0-1,cpu:2-4,opencl:5,opencl:head'],
    ['htp,cpu:head', 'htp:embed,htp:0-5,cpu:head'],
  ])('%j runs as %s', (text, expected) => expect(place(text)).toBe(expected));

  test.each([
    ['', 'does not start with a back end'],
    ['htp:0-2,', 'does not start with a back end'],
    ['../htp', 'does not start with a back end'],
    ['htp:0-2,4', 'does not start with a back end'],
    ['htp:', 'has no valid range'],
    ['htp:-1', 'has no valid range'],
    ['htp:1-2-3', 'has no valid range'],
    ['htp:3-1', 'write htp:1-3'],
    ['htp:head-0', 'runs backwards'],
    ['htp:0-3,opencl:3-5', 'names layer 3 twice'],
    ['htp:0-head,cpu:head', 'names layer head twice'],
    ['htp:0-6', 'this model has embed, 0-5 and head'],
    ['cpu.1', 'too high a session'],
    ['auto,htp:1', 'write auto alone'],
  ])('%j is refused: %s', (text, message) => expect(() => place(text)).toThrow(message));

  test('with a bare back end gives it all that it can run, and the next one the rest', () => {
    const htp = { weightTypes: ['Q8_0'] } as const;
    expect(place('htp', htp)).toBe('htp:embed,htp:0-1,cpu:2,htp:3-5,htp:head');
    expect(place('htp,opencl', htp)).toBe('htp:embed,htp:0-1,opencl:2,htp:3-5,htp:head');
    expect(() => place('htp:0-5', htp)).toThrow('htp cannot run layer 2: blk.2.ffn_up.weight is Q5_0');
    expect(() => place('htp', { weightTypes: ['Q4_0'] })).toThrow('htp can run no layer of this model');
  });

  test("keeps within a back end's memory", () => {
    const memoryBytes = 2 * residentBytes(layers[1], session);
    expect(place('htp,cpu:embed', { memoryBytes })).toBe('cpu:embed,htp:0-1,cpu:2-5,cpu:head');
    expect(() => place('htp:0-2', { memoryBytes })).toThrow(/layer 2: that would make .* and it has/);
  });

  test('reads back as it was written', () => {
    const assignments = fc.array(fc.constantFrom('cpu', 'htp', 'htp.1'), { minLength: 8, maxLength: 8 });
    const readsBack = (phase: string[]) => {
      const items = parsePlacement(formatPlacement(phase, layers)) as PlacementItem[];
      expect(assignLayers(items, layers, session, () => ANYTHING)).toEqual(phase);
    };
    fc.assert(fc.property(assignments, readsBack), { seed: 1 });
  });

  test('of any text is had or refused in one line', () => {
    const pieces = fc.constantFrom(
      'htp',
      'cpu',
      '.',
      ':',
      '-',
      ',',
      '1',
      '9',
      'head',
      'embed',
      '\n',
      '1e3',
      '__proto__',
    );
    const isClear = (parts: string[]) => {
      try {
        return place(parts.join('')).endsWith('head');
      } catch (error) {
        return error instanceof HexlingError && error.code === 'invalid_placement' && !error.message.includes('\n');
      }
    };
    fc.assert(fc.property(fc.array(pieces), isClear), { seed: 2, numRuns: 1000 });
  });
});

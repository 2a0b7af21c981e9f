// What both sides are asked. But for `tiled`, each picture has the size that its tower takes, so nobody scales it.
import type { Image } from '../../../../agent/engine/types.js';
import { disc, RED, waves } from '../../../support/pictures.js';
import type { VisionModel } from '../../../support/vision-models.js';

export interface Case {
  readonly model: VisionModel | 'real';
  pieces(): (string | Image)[];
}

export const STEPS = 4;

const low = (data: Uint8Array): Image => ({ data });

export const CASES: Record<string, Case> = {
  smolvlm: {
    model: 'smolvlm',
    pieces: () => ['Look:', low(waves(128, 128)), 'and', low(waves(128, 128, 2)), 'What differs?'],
  },
  tiled: { model: 'smolvlm', pieces: () => [{ data: waves(256, 256), detail: 'high' }, 'Read it.'] },
  qwen35: {
    model: 'qwen35',
    pieces: () => ['Look:', low(waves(384, 224)), 'and', low(waves(160, 448, 2)), 'What differs between them?'],
  },
  'real disc': { model: 'real', pieces: () => [low(disc(512, 512, RED)), 'What colour is the shape?'] },
  'real waves': { model: 'real', pieces: () => [low(waves(512, 512)), 'Describe the picture.'] },
};

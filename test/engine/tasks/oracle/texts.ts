// What the oracle is given.
import { readFileSync } from 'node:fs';
import { packagePath } from '../../../../agent/util/package-path.js';
import { TEXTS } from '../../../support/embedders.js';

/** Quantizing costs a single token most. The last comes near the 512 tokens that the real models take. */
export const REAL_TEXTS = [
  ...TEXTS,
  '?',
  'yes',
  readFileSync(packagePath('test/fixtures/prose.txt'), 'utf8').slice(0, 2000),
];

export const TO_TOKENIZE = [
  ...TEXTS,
  'Ünïcödé İstanbul ǅ ﬁne Straße e\u0301 ΟΔΟΣ Привет 한국어 かな ｆｕｌｌ',
  "don't stop-me_now… «x» 3.14 $5 a+b=c `q` ~^| ##ing \u2581x €1 ¿que?",
  'tab\there\nline\r\nnul\0soft\u00adzero\u200bwidth\ufeff\ufffd nbsp\u00a0wide\u3000sep\u2028nel\u0085vt\vx\ue000',
  `${'a'.repeat(100)} ${'a'.repeat(101)} pump😀 😀 pumping \u{20000}\uf900`,
  ' \n ',
];

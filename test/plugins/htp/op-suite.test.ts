import { describe } from 'vitest';
import { PluginBackend } from '../../../agent/backend/plugin/plugin-backend.js';
import { describeBackend } from '../../backend/op-suite.js';
import { canEmulate, EMULATOR, HTP_SKIPS } from './emulated-board.js';

const htp = (settings = {}) => new PluginBackend('htp', { env: { ...EMULATOR, ...settings } });

describe.skipIf(!canEmulate)('under qemu-hexagon', () => {
  describeBackend('htp', htp, { skips: HTP_SKIPS });
  describeBackend(
    'htp with five workers and VTCM denied',
    () => htp({ HEXLING_HTP_EMULATOR_UNITS: '5', HEXLING_HTP_EMULATOR_FREE_VTCM_KB: '0' }),
    { skips: HTP_SKIPS },
  );
});

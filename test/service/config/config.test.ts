import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { defaultDeviceId } from '../../../agent/service/config/device-id.js';
import { loadConfig } from '../../../agent/service/config/load.js';
import { packagePath } from '../../../agent/util/package-path.js';
import { scratchFolder } from '../../support/cli.js';

function saved(text: string | Buffer, path = join(scratchFolder(), 'hexling.conf')): string {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, text);
  return path;
}

const load = (text: string | Buffer, env = {}, flags = {}) => loadConfig({ file: saved(text), env, flags });

const YAML = `# A comment
broker: mqtts://broker.example:8883
device_id: 0012e4
groups: [lab, "7"]
threads: 4
log:
  prompts: true
`;
const MEANING = {
  broker: 'mqtts://broker.example:8883',
  device_id: '0012e4',
  groups: ['lab', '7'],
  threads: 4,
  log: { prompts: true },
};
const JSON_TEXT = JSON.stringify(MEANING, null, '\t');

describe('the configuration', () => {
  it.each(
    Object.entries({
      YAML,
      JSON: JSON_TEXT,
      'BOM and CRLF in YAML': `\ufeff${YAML.replaceAll('\n', '\r\n')}`,
      'UTF-16': Buffer.from(`\ufeff${YAML}`, 'utf16le'),
      'BOM and CRLF in JSON': `\ufeff${JSON_TEXT.replaceAll('\n', '\r\n')}`,
      'quoted numbers': YAML.replace('threads: 4', 'threads: " 4"').replace('true', '"Yes"'),
      'comments and a last comma in JSON': `// Mine\n${JSON_TEXT.replace(/\n}$/, ', /* end */\n}')}`,
      'other spellings of keys': YAML.replace('device_id', 'deviceId').replace('threads', 'THREADS'),
      'a list as text': YAML.replace('[lab, "7"]', 'lab, 7'),
      'spaces around a name': YAML.replace('[lab,', '[" lab ",'),
      'empty values': `${YAML}model:\nmqtt:\ncontext: ""\nplacement: null\n`,
    }),
  )('reads %s', async (_, text) => {
    expect(await load(text)).toEqual(await loadConfig({ flags: MEANING, env: {} }));
    expect(await load(text)).toMatchObject(MEANING);
  });

  it('puts flags over variables over the file, key by key', async () => {
    const env = { HEXLING_THREADS: '2', HEXLING_DEVICE_ID: 'env', HEXLING_LOG_LEVEL: 'WARN', HEXLING_GROUPS: '' };
    expect(await load(YAML.replace('log:', 'Log:'), env, { device_id: 'flag', threads: undefined })).toMatchObject({
      device_id: 'flag',
      threads: 2,
      groups: ['lab', '7'],
      log: { level: 'warn', prompts: true },
    });
  });

  it("reads paths from the file's folder, and a bare host as a URL", async () => {
    const file = saved('broker: box:1884\nmodel: m.gguf\nstate_dir: /s\nmqtt: {password_file: secrets/p}');
    expect(await loadConfig({ file, env: {} })).toMatchObject({
      broker: 'mqtt://box:1884',
      model: join(dirname(file), 'm.gguf'),
      state_dir: '/s',
      mqtt: { password_file: join(dirname(file), 'secrets/p') },
    });
    expect((await load('broker: box:8883')).broker).toBe('mqtts://box:8883');
    expect((await load('broker: mqtt://box:8883')).broker).toBe('mqtt://box:8883');
    expect((await load('model: hf:owner/repo:Q4_0')).model).toBe('hf:owner/repo:Q4_0');
  });

  it.each([
    ['brokr: x', /hexling.conf has the unknown key "brokr"; the nearest known one is "broker"/],
    ['mqtt: {keepalive: 5}', /mqtt has the unknown key "keepalive"; the nearest known one is "keepalive_seconds"/],
    ['{"__proto__": {"threads": 1}}', /unknown key "__proto__"/],
    ['threads: 1\nthreads: 2', /keys must be unique at line 2/],
    ['device_id: a\ndeviceId: b', /has the key "device_id" twice/],
    ['Device-Id: a\ndeviceId: b', /has the key "device_id" twice/],
    ['threads: 1,5', /threads must be a whole number from 1 to 256/],
    ['groups: [a/b]', /groups\[0\] must be 1 to 64 letters/],
    ['broker: http://me:SECRET@host', /broker must be a URL such as/],
    ['topic_root: a/#/b', /topic_root must be a topic/],
    ['mqtt: 5', /mqtt must be an object/],
    ['\n', /is empty/],
    ['- a', /must be an object/],
    ['mqtt: {password: "SECRET', /neither JSON nor YAML.*line 1/],
    [Buffer.from('# café\nthreads: 1', 'latin1'), /not UTF-8/],
  ])('refuses %j in one line', async (text, message) => {
    const error = await load(text).catch((thrown) => thrown);
    expect(error).toMatchObject({ code: 'usage', message: expect.stringMatching(message) });
    expect(error.message).not.toMatch(/\n|SECRET/);
  });

  it('names a bad variable, and a missing file', async () => {
    await expect(load('# Nothing', { HEXLING_PROMPTS_QUEUE_LIMIT: 'ten' })).rejects.toThrow(
      /^HEXLING_PROMPTS_QUEUE_LIMIT must/,
    );
    await expect(loadConfig({ file: join(scratchFolder(), 'none') })).rejects.toThrow(/Cannot read .*none/);
  });

  it('takes the example in the manual', async () => {
    const example = /```yaml\n(.*?)```/s.exec(readFileSync(packagePath('docs/configuration.md'), 'utf8'))?.[1];
    expect((await load(example as string)).groups).toEqual(['lab']);
  });
});

it("takes the SoC's serial number as the device id, else the machine id", async () => {
  const root = scratchFolder();
  saved('5d1c0e\n', join(root, 'etc/machine-id'));
  saved('0\n', join(root, 'sys/devices/soc0/serial_number'));
  expect(await defaultDeviceId(root)).toBe('5d1c0e');
  saved('2890127781\n', join(root, 'sys/devices/soc0/serial_number'));
  expect(await defaultDeviceId(root)).toBe('2890127781');
});

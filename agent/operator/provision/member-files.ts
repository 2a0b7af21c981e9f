/** What a board, an operator or an application needs to reach the broker. */
import { stringify } from 'yaml';
import { DEFAULT_ROOT } from '../../protocol/topics.js';
import { type Account, secretClientId } from './accounts.js';
import type { Files } from './files.js';
import type { Fleet, Settings } from './fleet-file.js';

export const PASSWORD_FILE = 'mqtt-password';

function configurationOf(fleet: Fleet, { name, role, groups }: Account, password: string): Settings {
  const broker = `mqtts://${fleet.host}:${role === 'application' ? fleet.applicationPort : fleet.port}`;
  const where = { broker, ...(fleet.topicRoot !== DEFAULT_ROOT && { topic_root: fleet.topicRoot }) };
  const login = { username: name, password_file: PASSWORD_FILE, ca_file: 'ca.pem' };
  if (role !== 'board') return { ...where, mqtt: login };
  const { mqtt, ...settings } = fleet.settings;
  return {
    ...where,
    device_id: name,
    groups,
    root_key_file: 'root.pub',
    mqtt: { ...login, client_id: secretClientId(name, password), group_connection: 'true', ...(mqtt as Settings) },
    ...settings,
  };
}

export function memberFiles(fleet: Fleet, account: Account, password: string, authority: string): Files {
  // As the file is read: every value is text.
  const yaml = stringify(configurationOf(fleet, account, password), { schema: 'failsafe', customTags: ['null'] });
  return {
    [PASSWORD_FILE]: `${password}\n`,
    'ca.pem': authority,
    ...(account.role === 'board' && { 'root.pub': fleet.rootKey }),
    'hexling.yaml': `# Written by \`hexling provision\`. Paths start from this folder.\n${yaml}`,
  };
}

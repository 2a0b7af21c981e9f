/** Lays the signed settings of several targets over a device's own configuration. */
import { validate } from '../../protocol/fields.js';
import type { Settings } from '../../protocol/settings.js';
import { EVERY_DEVICE, targetTopic } from '../../protocol/topics.js';
import { mergeLayers } from '../config/load.js';
import { configuredModels } from '../config/models.js';
import { type Config, configSchema } from '../config/schema.js';

/** By target. */
export type Layers = Readonly<Record<string, { readonly settings: Settings }>>;

/**
 * From the weakest to the strongest. A group of the device's own configuration stays among them after it has been left,
 * or the settings that made the device leave would stop applying.
 */
export function targetsOf(own: Config, device: string, layers: Layers): { all: string[]; ofGroups: string[] } {
  const topicsOf = (groups: readonly string[]): string[] => [
    ...[...new Set([EVERY_DEVICE, ...groups])].map((group) => targetTopic(own.topic_root, { group })),
    targetTopic(own.topic_root, { device }),
  ];
  const ofGroups = topicsOf(own.groups);
  const groups = ofGroups.map((target) => layers[target]?.settings.groups).findLast(Boolean) ?? own.groups;
  return { all: topicsOf([...own.groups.filter((group) => !groups.includes(group)), ...groups]), ofGroups };
}

export function mergedSettings(own: Config, device: string, layers: Layers): Record<string, unknown> {
  const { all, ofGroups } = targetsOf(own, device, layers);
  return all.reduce<Record<string, unknown>>((merged, target) => {
    const { groups, ...settings } = layers[target]?.settings ?? {};
    return mergeLayers(merged, ofGroups.includes(target) ? { ...settings, groups } : settings);
  }, {});
}

export function configUnder(own: Config, device: string, layers: Layers): Config {
  const settings: Settings = mergedSettings(own, device, layers);
  // The device's own password would override the new file.
  const below = settings.mqtt?.password_file ? { ...own, mqtt: { ...own.mqtt, password: undefined } } : own;
  const config = validate(configSchema, mergeLayers(below, settings), 'The settings', 'invalid_request');
  configuredModels(config);
  return config;
}

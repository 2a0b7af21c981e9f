/** The name of every option that we pass. The runtime ignores one that it does not know, so a test looks for each in it. */

export const PROVIDER_OPTIONS = [
  'backend_path',
  'htp_arch',
  'soc_model',
  'enable_htp_shared_memory_allocator',
] as const;

export const SESSION_OPTIONS = [
  'session.disable_cpu_ep_fallback',
  'ep.context_enable',
  'ep.context_file_path',
  'ep.context_embed_mode',
] as const;

/** Of a run. The provider's documentation misspells it. */
export const POWER_OPTION = 'qnn.htp_perf_mode';

export type Settings = Readonly<Partial<Record<(typeof PROVIDER_OPTIONS)[number], string>>>;
export type SessionSettings = Readonly<Partial<Record<(typeof SESSION_OPTIONS)[number], string>>>;

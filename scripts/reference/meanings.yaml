# The last column of the generated tables in docs/, by schema and key. Keys with commas between them share a row.
# Rows keep this order. After a change here or in a schema, run `npm run schemas`.

configuration:
  broker: An `mqtt://`, `mqtts://`, `ws://` or `wss://` URL. A bare `host:port` means `mqtt://`, or `mqtts://` on port 8883. Without it, `serve` starts [the embedded broker](mqtt.md#the-embedded-broker).
  device_id: Up to 64 bytes of letters, digits and `_.:@=~-`. By default the SoC's serial number, else the machine id, else the host name.
  groups: The groups to join besides `all`, named like devices
  topic_root: One to four topic levels
  state_dir: "[The state folder](#the-state-folder)"
  sysfs_root: Where temperatures are read
  model: A path, a name from [the catalog](models.md#the-catalog), or `hf:owner/repo[:quant]`. By default `smollm2-135m`.
  models: "[Up to 32 models](several-models.md) in place of `model`, each `MODEL` or `NAME=MODEL`"
  mmproj: The first chat model's [projector](images.md). By default the one beside it. A pushed model brings its own.
  images: With `false`, vision models load for text alone, in less memory
  placement: "[Where layers run](backends.md#placement). By default `auto`."
  prefill_placement: A different placement [for prompts](placement.md#prefill-placement-and-live-moves)
  threads: CPU threads. By default [one for each usable core](backends.md#memory-and-threads).
  context: Tokens of prompt and answer together. By default 4,096, or the model's limit if that is lower.
  kv_type: By default `f16`. `int8` [halves the KV cache](cpu.md#the-int8-cache).
  activations: By default `int8`. Only `opencl` and `webgpu` have `f32`.
  speculation: The source of [drafts](speculation.md#speculation). By default `auto`.
  draft_tokens: Fixes the length of `ngram` and `mtp` drafts
  draft_window: The positions that the MTP block attends over. By default 1,024.
  parallel: Prompts answered at once. By default 4, if memory allows.
  cache_mb: Memory for [sequences beyond the first](speculation.md#memory)
  prefix_reuse: Whether prompts [share prefixes](speculation.md#prefix-reuse)
  mqtt.protocol: "`auto` tries 5, then 3.1.1"
  mqtt.username, mqtt.password_file, mqtt.password: The [login](security.md#connecting). `password` overrides the file.
  mqtt.ca_file, mqtt.cert_file, mqtt.key_file: PEM files for TLS
  mqtt.client_id: By default `hexling-<device>`, or the same after another `topic_root`, with `-` for its slashes. Commands other than `serve` take only the flag.
  mqtt.alpn: The protocol name to offer in TLS. AWS's is the default on its port 443.
  mqtt.escape_dots, mqtt.few_subscriptions: For [some brokers](brokers.md)
  mqtt.group_connection: Use a second connection for [groups with other members](mqtt.md#groups). By default true, unless `mqtt.client_id` is set.
  mqtt.keepalive_seconds: The broker publishes `lost` after 1.5 times this much silence
  mqtt.reconnect_max_seconds: The longest wait between attempts
  mqtt.session_expiry_seconds: How long the broker keeps prompts for an absent device. MQTT 3.1.1 knows only 0 and forever.
  mqtt.shared_subscriptions: With `false`, this device answers every prompt of its groups
  mqtt.reply_prefixes: Where answers may go, besides `hexling/replies/`
  mqtt.embedded_port: The embedded broker's port. By default 1883, but the packaged service starts that broker only if this is set.
  prompts.queue_limit: Prompts accepted beyond the first. [Other senders](mqtt.md#turns) may exceed it when one has filled the queue.
  prompts.max_bytes: A request's size without its media
  prompts.max_media_bytes: The size of a request's [media](mqtt.md#media)
  prompts.max_tokens: For a prompt that sets no limit
  prompts.timeout_seconds: For a prompt that sets no timeout
  prompts.delta_interval_ms: The least time between an answer's deltas
  prompts.drain_seconds: How long a stop waits for accepted prompts
  journal.entries: The answers that are remembered, in memory and on disk
  journal.size_mb: Their total size. Answers over 100 kB get as much again until they are published.
  telemetry.interval_seconds: 0 turns telemetry off
  telemetry.prometheus_port: Serves `/metrics`
  telemetry.prometheus_host: The address for that port
  http.port: Serves [the chat API](chat-api.md) on 127.0.0.1
  http.key_file: Holds the API key that clients must send
  http.max_media_bytes: The size of an HTTP request's media
  log.level: The log is JSON lines on stderr
  log.prompts: Also log prompts and answers
  trust_key_files: Public keys that are trusted until [a trust list](keys.md) arrives
  root_key_file: The public key that signs the trust list
  updates.rate_mb_per_second: Limits a model's or release's transfer. 0 is no limit.
  updates.stagger_seconds: The longest random wait before a transfer, or a restart for new settings
  updates.attempts: Failed tries before a version is given up
  updates.retry_seconds: The mean pause after the first failure. Each later pause is four times as long.
  updates.trial_seconds: The timeout of each request in a [trial](updates.md#judging-a-model)
  updates.probation_seconds: The probation of a [model](updates.md#rollback), or of [settings or a release](rollouts.md#probation)
  policy.require_signed: Accept only [signed policies](policy.md#signatures). By default true if a key is trusted.
  thermal.interval_seconds: How often [the governor](policy.md#the-thermal-governor) reads temperatures. 0 turns it off.

policy:
  version: Required. It must exceed the topic's last version.
  placement, prefill_placement: "[Where layers run](backends.md#placement)"
  backends: The back ends that may hold layers. The CPU always takes the rest.
  power: The accelerator's power mode. It is a request, and limits no rate.
  speculation: The source of [drafts](speculation.md#speculation)
  activations: Only `opencl` and `webgpu` have `f32`
  limits.tokens_per_second: Generated tokens, of all requests together
  limits.bandwidth_mb_per_second: Weights and state read, prompts and drafts included. A MB is 1,000,000 bytes.
  limits.threads: CPU threads
  limits.memory_mb: Weights, state and working memory, of [all models together](several-models.md#memory) on all back ends
  thermal.hot_celsius: At this temperature, layers leave the GPU. By default 60.
  thermal.cool_celsius: At this one they return. By default 50.
  thermal.throttle_celsius: At this one the device slows down. By default 85.
  thermal.critical_celsius: At this one it pauses. By default 95.
  thermal.samples: Readings in a row that must agree. By default 3.
  thermal.dwell_seconds: The least time between two steps for one unit. By default 30.
  thermal.gpu, thermal.npu: The four thresholds for that unit alone
  thermal.cpu, thermal.memory, thermal.other: "`throttle_celsius` and `critical_celsius` for that unit alone"

settings:
  groups: The groups to join
  model, models: The models to load
  context, kv_type, parallel: As in the configuration
  log.level: The only key that needs no restart
  broker: It may hold no password, since the message is not secret
  mqtt.username: The login at that broker
  mqtt.password_file, mqtt.ca_file, mqtt.cert_file, mqtt.key_file: Absolute paths of files that are already on the board

prompt:
  id: Up to 128 bytes of letters, digits and `_.:@=~-`, new for each prompt. Without it, the agent makes one.
  messages: OpenAI's `{role, content}`, with the roles `system`, `developer`, `user`, `assistant` and `tool`. A `content` is text, or a list of `text`, [`image_url`](images.md) and [`input_audio`](#spoken-prompts) parts.
  prompt: One user message, in place of `messages`
  model: "[Which model](several-models.md#asking) answers"
  user: Identifies a sender, so that senders [take turns](#turns)
  prompt_cache_key: Prompts with different keys [share no prefix](speculation.md#prefix-reuse)
  max_tokens, max_completion_tokens: By default `prompts.max_tokens`, not counting a model's thinking
  temperature, top_k, top_p, min_p, repeat_penalty, repeat_last_n, presence_penalty, frequency_penalty, logit_bias, stop: See [generation](generation.md)
  response_format, tools, tool_choice, parallel_tool_calls, enable_thinking, reasoning_effort, chat_template_kwargs: See [JSON, tools and thinking](structured-output.md)
  truncation: "`auto` leaves out the oldest turns of [a long chat](generation.md#long-chats)"
  seed: By default derived from the id and the prompt, so that a second run repeats the first. −1 counts as absent.
  stream: "`false` leaves out the deltas"
  timeout_ms: Counts from when the device accepts the prompt, waiting included
  reply_to: A topic for the answer, under `hexling/replies/` or `mqtt.reply_prefixes`
  acknowledge: "`true` asks for an `accepted` message"
  logprobs, top_logprobs: Ask for each token's log-probability, and for those of its likeliest rivals
  continue_final_message, add_generation_prompt: A last message from the assistant is continued, and any other is answered. These two must agree with that.
  metadata, stream_options, store, safety_identifier, service_tier, n, modalities: Accepted for OpenAI's clients, and ignored. `n` must be 1, and `modalities` text.

embed:
  input: The texts. A payload that does not start with `{` is one text.
  encoding_format: By default `float`. `base64` holds little-endian 32-bit floats, in under half the size.
  dimensions: Refused unless it is the model's own
  stream: "`true` asks for `progress` messages"
  id, model, user, timeout_ms, reply_to, acknowledge: As in a prompt

transcribe:
  audio: A file in base64. A payload that does not start with `{` is the file's bytes.
  language, translate, prompt: As the flags of [`hexling transcribe`](commands.md#transcribe)
  stream: "`true` asks for `progress` and `segment` messages"
  id, model, user, timeout_ms, reply_to, acknowledge: As in a prompt

response:
  id, device, type: In every response
  text: A piece of the text, or in `done` all of it
  attempt, seq: The run, from 1, and the place of a `delta`, `reasoning` or `segment` in it, from 0
  finish_reason: "`stop`, `length`, `tool_calls` or `cancelled`"
  model, model_sha256: The model that answered
  reasoning_content, tool_calls: The model's [thinking and calls](structured-output.md)
  usage: OpenAI's token counts, with details of reused and drafted tokens
  timings: "`queue_ms` and `total_ms`; for a prompt also `first_token_ms`, `prefill_tps` and `decode_tps`, and `image_ms` if it has images"
  task: "`embed` or `transcribe`. A prompt's `done` has none."
  embeddings: A vector for each text
  language, duration, segments, start, end: Of [a transcript](speech.md). Times are in seconds.
  logprobs: If the prompt asked for them
  transcripts: What was heard in each audio part of a prompt
  done, total: Of `progress`, in texts or seconds of audio
  parts, index, field: Of [a long answer](#long-answers)
  offset, length: Of `fetch`, during [an upload](#uploads)
  code, message, retryable: Of [an error](#errors)
  prompt_tokens, context_tokens: "Of `context_exceeded`: the tokens that were needed, and those that fit"
  truncated_messages: How many messages were left out to fit the context

reported:
  groups: The device's groups
  model: The first model, and [its update](updates.md#states)
  models, updates: "[Every model](several-models.md), with a `vision_placement` if it takes [images](images.md), and the updates of named ones"
  policy: "[The policies](policy.md#what-a-device-reports) in force"
  placement, prefill_placement, configured_placement: Where layers run, and what the configuration asks for
  backends, quarantined: The back ends in use, and those that are out after [a fault](backends.md#faults)
  thermal: "[The governor's](policy.md#the-thermal-governor) `state` (`normal`, `throttled` or `paused`), `duty` and layer `caps`"
  versions: Of the `agent`, `node`, `kernel`, `plugins` (the start of each SHA-256) and `drivers`
  trusted_keys, trust: The ids of the trusted [keys](keys.md); the `root` key and each key's `roles`
  config, agent: The signed [settings and release](rollouts.md) in force, with each target's `state`
  configuration: The outcome of the last [reload](deployment.md#reloading)
  duplicate_of: The `host` and `boot_id` of another agent that was heard under the same device id
  drained, paused: Whether it is drained, and why it refuses prompts
  absence: "Why it was last away. The `cause` is `link` (with `seconds`), `stopped`, `crashed` or `rebooted`."
  unsubscribed: Subscriptions that [the broker refuses](brokers.md#refused-subscriptions)
  journal_error: Why the journal cannot be written
  unreadable_files: Files that were [set aside](configuration.md#files-that-cannot-be-read)
  telemetry_seconds: The interval of its telemetry

telemetry:
  device, boot_id, time, uptime_seconds: Who sent it, and when
  decode_tps, prefill_tps, first_token_ms: Medians of the last 32 answers
  committed_tps: Tokens a second of all answers together, over about the last 30 s of answering
  answered, errors, tokens, events: Counts; errors by code, and events by type
  since_change: "`answered`, `errors` and `decode_tps` since the last start or change of model or policy. Rollouts compare these."
  queue: Requests that are `running` and `waiting`
  speculation, cache: Drafted, accepted and reused tokens since the model was loaded, and the cache's slots
  model, placement, boundaries: What runs where, and how often a token passes between back ends
  bytes_per_token, bandwidth_mb_per_second: Weights and state read, for recent tokens and over the last 10 s
  backends: Each one's `emulated`, `busy_ms` and counters
  celsius: The hottest zone of each unit
  thermal: The governor's `duty`
  memory: The agent's `rss_mb`, and the board's `available_mb`
  link: "`connections`, and the messages in the `outbox` and `dropped` from it"

manifest:
  version: Must rise on each target. By default the Unix time, or the last version plus 1 if that is higher.
  expires: Devices accept the manifest until then. An accepted one stays in force.
  name: For people. By default the file's name.
  size, sha256: Of one GGUF file, or of a vision model followed by its projector. Convert a split model first.
  source: An HTTP(S) address, `mqtt`, or `kept` for a file that devices already have. Every reader of the topic sees it.
  mmproj: The `size` and `url` of a [vision model's](#vision-models) projector, if that is downloaded
  rollout: The percentage of devices that take it. They are chosen by device id and model hash, so raising it only adds devices.
  trial: The `probes`, `names_colour` and `checks` that [a device must pass](#judging-a-model)
  previous, rollback: What `model rollback` returns to, and whether that command published this manifest
  withdrawn, undo: A withdrawal has only these, `version` and `expires`

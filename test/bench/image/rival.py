"""llama.cpp's side: rival.py MODEL MMPROJ FLASH THREADS. Asks about each file that a line of stdin names."""
import base64
import json
import os
import re
import sys
import tempfile

import xllamacpp

model, projector, flash, threads = sys.argv[1:]
features = xllamacpp.get_system_info()
assert "AVX2 = 1" in features and "AVX512" not in features, features

# Only its log says when the tower starts and ends.
log = tempfile.TemporaryFile("a+")
errors = os.fdopen(os.dup(2), "w")
os.dup2(log.fileno(), 2)
sys.stderr = errors


def tower_ms(text):
    """From the start of each encoding to where the language model reads its result."""
    total, started = 0, None
    for minutes, seconds, ms, verb in re.findall(r"^(\d+)\.(\d+)\.(\d+)\.\d+ .*(encoding mtmd|decoding image) batch", text, re.M):
        at = 60_000 * int(minutes) + 1000 * int(seconds) + int(ms)
        if verb == "encoding mtmd":
            started = at
        elif started is not None:
            total, started = total + at - started, None
    assert total > 0, text
    return total


params = xllamacpp.CommonParams()
params.model.path, params.mmproj.path = model, projector
params.cpuparams.n_threads = params.cpuparams_batch.n_threads = int(threads)
params.n_ctx, params.n_parallel, params.cache_ram_mib, params.warmup, params.verbosity = 4096, 1, 0, False, 4
params.flash_attn_type = int(flash)
server = xllamacpp.Server(params)
print("{}", flush=True)
for path in sys.stdin:
    url = "data:image/png;base64," + base64.b64encode(open(path.strip(), "rb").read()).decode()
    content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "What is this?"}]
    answer = server.handle_chat_completions({"messages": [{"role": "user", "content": content}], "max_tokens": 1})
    log.seek(0)
    image_ms = tower_ms(log.read())
    log.truncate(0)
    print(json.dumps({"tokens": answer["usage"]["prompt_tokens"], "imageMs": image_ms}), flush=True)

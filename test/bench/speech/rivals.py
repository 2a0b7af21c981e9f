"""rivals.py RIVAL MODEL THREADS transcribes each WAV file that a line of stdin names: greedily, in English, with timestamps."""
import json
import sys
import wave

import numpy

# CTranslate2 imports these for its converters if it finds them, which would count as its memory.
sys.modules.update(torch=None, transformers=None)
rival, path, threads = sys.argv[1], sys.argv[2], int(sys.argv[3])

if rival == "faster-whisper":
    from faster_whisper import WhisperModel

    model = WhisperModel(path, device="cpu", compute_type="int8", cpu_threads=threads)

    def transcribe(samples):
        return model.transcribe(samples, language="en", beam_size=1, condition_on_previous_text=False)[0]
else:
    from pywhispercpp.model import Model

    settings = {"use_gpu": False, "flash_attn": rival == "whisper.cpp, flash attention"}
    model = Model(path, redirect_whispercpp_logs_to=None, context_params=settings, n_threads=threads, print_progress=False)

    def transcribe(samples):
        return model.transcribe(samples, language="en", n_max_text_ctx=0)


print('"loaded"', flush=True)
for line in sys.stdin:
    with wave.open(line.strip()) as file:
        samples = numpy.frombuffer(file.readframes(file.getnframes()), numpy.int16).astype(numpy.float32) / 32768
    print(json.dumps(" ".join(segment.text for segment in transcribe(samples))), flush=True)

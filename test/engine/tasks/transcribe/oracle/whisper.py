"""Reads {cases, strides} on stdin, and prints what transformers makes of each case's samples in float32."""
import json
import sys

import numpy
import torch
import transformers

torch.set_num_threads(1)
torch.set_grad_enabled(False)
given = json.load(sys.stdin)


def kept(values, name):
    return [float(f"{value:.5g}") for value in values.flatten()[:: given["strides"][name]].tolist()]


def transcript(model, features, case):
    tokenizer = transformers.WhisperTokenizer.from_pretrained(case["folder"])
    prompt = tokenizer.get_prompt_ids(case["prompt"], return_tensors="pt") if "prompt" in case else None
    task = "translate" if case.get("translate") else "transcribe"
    result = model.generate(features, task=task, prompt_ids=prompt, return_timestamps=True, return_segments=True)
    segments = [
        {
            "start": round(float(each["start"]), 2),
            "end": round(float(each["end"]), 2),
            "tokens": [token for token in each["tokens"].tolist() if token < tokenizer.eos_token_id],
        }
        for each in result["segments"][0]
    ]
    return {"language": tokenizer.decode(model.detect_language(features))[2:-2], "segments": segments}


lines = []
for case in given["cases"]:
    model, loading = transformers.WhisperForConditionalGeneration.from_pretrained(case["folder"], output_loading_info=True)
    assert not loading["missing_keys"] and not loading["unexpected_keys"], loading
    extractor = transformers.WhisperFeatureExtractor(feature_size=model.config.num_mel_bins)
    features = extractor(numpy.fromfile(case["samples"], numpy.float32), sampling_rate=16000, return_tensors="pt").input_features
    result = {"encoder": kept(model.model.encoder(features).last_hidden_state, "encoder")}
    if "tokens" in case:
        result["logits"] = kept(model(features, decoder_input_ids=torch.tensor([case["tokens"]])).logits[0, -1], "logits")
    else:
        result.update(transcript(model, features, case))
    lines.append(f"{json.dumps(case['name'])}: {json.dumps(result, separators=(',', ':'))}")
body = ",\n".join(lines)
print(f'{{"transformers": "{transformers.__version__}", "cases": {{\n{body}\n}}}}')

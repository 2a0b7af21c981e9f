"""Reads [{name, folder, texts, tokenize}] on stdin; prints the vectors and token ids of sentence-transformers in float32."""
import json
import sys

import sentence_transformers
import torch

torch.set_num_threads(1)
cases = {}
for case in json.load(sys.stdin):
    model = sentence_transformers.SentenceTransformer(case["folder"], device="cpu")
    # By default it cuts a text short of the positions that the model has.
    model.max_seq_length = 512
    vectors = [[round(x, 5) for x in model.encode(text).tolist()] for text in case["texts"]]
    cases[case["name"]] = {"vectors": vectors, "ids": [model.tokenizer.encode(text) for text in case["tokenize"]]}
lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(case, separators=(',', ':'))}" for name, case in cases.items())
print(f'{{"sentence-transformers": "{sentence_transformers.__version__}", "cases": {{\n{lines}\n}}}}')

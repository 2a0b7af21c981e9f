"""Reads [{name, folder, pieces, steps}] on stdin; prints each prompt's tokens, and the top five of greedy steps in float32."""
import base64
import io
import json
import sys

import torch
import transformers
from PIL import Image
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil


def smolvlm_inputs(folder, config, tokenizer, text, images, tiled):
    side = config.vision_config.image_size
    sizes = {"max_image_size": {"longest_edge": side}, "size": {"longest_edge": 2 * side if tiled else side}}
    pictures = Idefics3ImageProcessorPil.from_pretrained(folder, do_image_splitting=tiled, **sizes)
    tokens = (side // config.vision_config.patch_size // config.scale_factor) ** 2
    return dict(transformers.Idefics3Processor(pictures, tokenizer, tokens)(text=text, images=[images], return_tensors="pt"))


def qwen_inputs(folder, config, tokenizer, text, images, tiled):
    limits = {"shortest_edge": 64 * 32 * 32, "longest_edge": 320 * 32 * 32}
    inputs = dict(Qwen2VLImageProcessorPil.from_pretrained(folder, patch_size=16, size=limits)(images, return_tensors="pt"))
    first, *rest = text.split("<|image_pad|>")
    text = first + "".join("<|image_pad|>" * int(grid.prod() // 4) + after for grid, after in zip(inputs["image_grid_thw"], rest))
    return {**inputs, "input_ids": torch.tensor([tokenizer.encode(text)])}


torch.set_num_threads(1)
results = {}
for case in json.load(sys.stdin):
    folder, pieces = case["folder"], case["pieces"]
    model, loading = transformers.AutoModelForImageTextToText.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not loading["missing_keys"], loading
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    content = [{"type": "text", "text": piece} if isinstance(piece, str) else {"type": "image"} for piece in pieces]
    text = tokenizer.apply_chat_template([{"role": "user", "content": content}], tokenize=False, add_generation_prompt=True)
    shown = [piece for piece in pieces if not isinstance(piece, str)]
    images = [Image.open(io.BytesIO(base64.b64decode(piece["data"]))) for piece in shown]
    is_qwen = model.config.model_type == "qwen3_5"
    inputs = (qwen_inputs if is_qwen else smolvlm_inputs)(folder, model.config, tokenizer, text, images, shown[0].get("detail") == "high")
    inputs.pop("attention_mask", None)
    ids, steps = inputs.pop("input_ids"), []
    tokens = ids[0].tolist()
    for _ in range(case["steps"]):
        kinds = {"mm_token_type_ids": (ids == model.config.image_token_id).int()} if is_qwen else {}
        with torch.no_grad():
            top = model(input_ids=ids, use_cache=False, **{**inputs, **kinds}).logits[0, -1].log_softmax(-1).topk(5)
        steps.append({"ids": top.indices.tolist(), "logprobs": [round(x, 5) for x in top.values.tolist()]})
        if top.indices[0] == tokenizer.eos_token_id:
            break
        ids = torch.cat([ids, top.indices[None, :1]], 1)
    results[case["name"]] = {"tokens": tokens, "steps": steps}
lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(result)}" for name, result in results.items())
print(f'{{"transformers": "{transformers.__version__}", "cases": {{\n{lines}\n}}}}')

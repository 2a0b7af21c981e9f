"""Generates conversations, and records how transformers renders each with Jinja2.

    python generate.py expected/conversations.json 120 ../../../fixtures/templates DATA/templates

A render is kept as a hash, since the published templates are not ours to ship. It is null where Jinja2 raises an
error or leaves out a message or a call, each of which has a word of its own, such as w12w.
"""

import hashlib
import itertools
import json
import pathlib
import random
import re
import sys
from datetime import datetime

import jinja2
import transformers
from transformers.utils import chat_template_utils


class FixedDay(datetime):
    @classmethod
    def now(cls):
        return cls(2030, 1, 2, 12)


chat_template_utils.datetime = FixedDay
rng = random.Random(1)

TEXTS = [
    "Turn the lamp on", "two\nlines", "it's \"quoted\"", "it's", "back\\slash", "naïve 温度 🌡️", "\t", "\x00\x1b\x7f",
    "<b>&amp;</b>", "{{ 7 * 7 }} {% if %}", "None", "null", "$& $1", "\u2028\u200b\u00ad", "<|im_end|>", "<|eot_id|>",
    "<tool_call>", "[INST]", "{\"a\": 1}",
]
EDGES = ["", "", "", " ", "\n\n", " \n", "\ufeff", "\x1f", "\x85", "\u00a0", "\u3000"]
NUMBERS = [
    "0", "-0", "21", "21.0", "-0.0", "0.1", "2.50", "1e3", "1E-7", "0.0001", "1e15", "1e16", "1.5e300",
    "1767000000123456789", "-9223372036854775808", "123456789012345678901234567890", "0.30000000000000004",
]
KEYS = ["area", "level", "2", "1", "10", "Zone", "é", "a b", "items", "type", "get", "__proto__", "constructor"]
PROPERTIES = [
    {"type": "string"},
    {"type": "string", "description": " The room's \"name\", or 厨房\n", "enum": ["hall", "it's"]},
    {"type": ["string", "null"], "default": None},
    {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None, "title": "Area"},
    {"type": "integer", "minimum": -5, "maximum": 4294967296},
    {"type": "number", "description": "", "multipleOf": 0.5, "exclusiveMinimum": 1e-07},
    {"type": "boolean", "default": True, "nullable": True},
    {"type": "array", "items": {"type": "integer", "enum": [1, 2]}, "default": []},
    {"type": "object", "properties": {"x": {"type": "number"}}, "required": ["x"], "additionalProperties": False},
    {},
]


def json_value(depth):
    """As text, so that it is spelled as a model or a client would, not as Python does."""
    kind = rng.randrange(6 if depth else 4)
    if kind < 2:
        return rng.choice(NUMBERS)
    if kind == 2:
        return rng.choice(["null", "true", "false"])
    if kind == 3:
        return json.dumps(rng.choice(TEXTS + [""]), ensure_ascii=rng.random() < 0.5)
    if kind == 4:
        return "[" + ",".join(json_value(depth - 1) for _ in range(rng.randrange(3))) + "]"
    return json_object(depth - 1)


def json_object(depth):
    return "{" + ", ".join(f"{json.dumps(key)}:{json_value(depth)}" for key in rng.sample(KEYS, rng.randrange(5))) + "}"


def tool(name):
    function = {"name": name}
    if rng.random() < 0.7:
        function["description"] = rng.choice(TEXTS + [""])
    if rng.random() < 0.85:
        names = rng.sample([key for key in KEYS if not key.isdigit()], rng.randrange(4))
        properties = {key: rng.choice(PROPERTIES) for key in names}
        function["parameters"] = {"type": "object", "properties": properties, "required": names[:1]}
    return {"type": "function", "function": function}


def conversation():
    words = (f"w{count}w" for count in itertools.count())
    has_tools, is_unruly = rng.random() < 0.6, rng.random() < 0.4
    messages = []

    def say(role, **more):
        text = f"{rng.choice(EDGES)}{rng.choice(TEXTS)} {next(words)}{rng.choice(EDGES)}"
        messages.append({"role": role, "content": text, **more})

    def answer(**more):
        say("assistant", **more)
        if rng.random() < 0.3:
            messages[-1]["reasoning_content"] = rng.choice(EDGES) + "Let me see." + rng.choice(EDGES)
        elif rng.random() < 0.15:
            messages[-1]["content"] = "<think>\n Hm. \n</think>\n\n" + messages[-1]["content"]

    def stray():
        if is_unruly and rng.random() < 0.3:
            say(rng.choice(["system", "system", "user", "assistant", "tool"]))

    def exchange():
        names = [next(words) for _ in range(rng.choice([1, 1, 2]))]
        functions = [{"name": name, "arguments": json_object(2)} for name in names]
        calls = [{"id": f"call_{len(messages)}_{at}", "type": "function", "function": f} for at, f in enumerate(functions)]
        answer(tool_calls=calls)
        if rng.random() < 0.7:
            messages[-1]["content"] = ""
        for call in calls:
            stray()
            say("tool", tool_call_id=call["id"], name=call["function"]["name"])

    if rng.random() < 0.5:
        say("system")
    for left in reversed(range(rng.randint(1, 3))):
        stray()
        say("user")
        while has_tools and rng.random() < 0.45:
            exchange()
        stray()
        if left or rng.random() < 0.15:
            answer()
    if messages[-1]["role"] == "assistant":
        # transformers trims the end of a continued message if the template trims its start.
        messages[-1]["content"] = messages[-1]["content"].rstrip()

    request = {"messages": messages}
    if has_tools:
        request["tools"] = [tool(name) for name in ["light", "read_sensor"][: rng.randint(1, 2)]]
    if rng.random() < 0.5:
        request["enable_thinking"] = rng.random() < 0.5
    return request


def render(source, request):
    variables = json.loads(json.dumps(request))
    messages = variables.pop("messages")
    for message in messages:
        for call in message.get("tool_calls", []):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    continues = messages[-1]["role"] == "assistant"
    try:
        (text,), _ = chat_template_utils.render_jinja_template(
            [messages], chat_template=source, add_generation_prompt=not continues, continue_final_message=continues,
            bos_token="<s>", eos_token="</s>", **variables,
        )
    except Exception:
        return None
    return text if all(word in text for word in re.findall(r"w\d+w", json.dumps(request))) else None


def main(output, count, *folders):
    requests = [conversation() for _ in range(int(count))]
    hashes = {}
    for path in sorted(path for folder in folders for path in pathlib.Path(folder).glob("*.jinja")):
        texts = [render(path.read_text(), request) for request in requests]
        hashes[path.stem] = [text and hashlib.sha256(text.encode()).hexdigest()[:8] for text in texts]
    made_by = f"transformers {transformers.__version__}, Jinja2 {jinja2.__version__}"
    pathlib.Path(output).write_text(json.dumps({"madeBy": made_by, "requests": requests, "hashes": hashes}) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])

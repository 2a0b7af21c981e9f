"""Each client asks two questions on its default settings, runs the calls, and prints the pieces of text that came."""
import json
import sys

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from openai import OpenAI

SERVER = {"base_url": sys.argv[1], "api_key": "unused"}
PARAMETERS = {"type": "object", "properties": {"zone": {"type": "integer"}}, "required": ["zone"]}


def read(zone: int) -> str:
    """Reads a zone's temperature."""
    return f"zone {zone} has 4{zone}"


def openai_chat(questions):
    tools = [{"type": "function", "function": {"name": "read", "parameters": PARAMETERS, "strict": True}}]
    messages = []
    for question in questions:
        messages.append({"role": "user", "content": question})
        while messages[-1]["role"] != "assistant":
            with OpenAI(**SERVER).chat.completions.stream(model="any", messages=messages, tools=tools) as stream:
                yield from (event.delta for event in stream if event.type == "content.delta")
                message = stream.get_final_completion().choices[0].message
            messages.append(message.model_dump())
            for call in message.tool_calls or []:
                result = read(**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def openai_responses(questions):
    tools = [{"type": "function", "name": "read", "parameters": PARAMETERS}]
    items = []
    for question in questions:
        pending = [{"role": "user", "content": question}]
        while pending:
            items += pending
            with OpenAI(**SERVER).responses.stream(model="any", input=items, tools=tools) as stream:
                yield from (event.delta for event in stream if event.type == "response.output_text.delta")
                output = stream.get_final_response().output
            items += output
            pending = [
                {"type": "function_call_output", "call_id": call.call_id, "output": read(**json.loads(call.arguments))}
                for call in output
                if call.type == "function_call"
            ]


def langchain(questions, **options):
    agent = create_agent(ChatOpenAI(model="any", **SERVER, **options), [read])
    messages = []
    for question in questions:
        for mode, data in agent.stream({"messages": [*messages, ("user", question)]}, stream_mode=["messages", "values"]):
            if mode == "values":
                messages = data["messages"]
            elif data[0].type == "AIMessageChunk":
                yield str(data[0].text)


def check_types():
    """Every event must fit the library's own types."""
    client = OpenAI(**SERVER, _strict_response_validation=True)
    tools = [{"type": "function", "name": "read", "parameters": PARAMETERS, "strict": False}]
    list(client.responses.create(model="any", input="?", tools=tools, stream=True))
    client.responses.create(model="any", input="?", tools=tools)
    client.models.retrieve("any")


CLIENTS = {
    "openai, chat": openai_chat,
    "openai, responses": openai_responses,
    "langchain": langchain,
    "langchain, responses": lambda questions: langchain(questions, use_responses_api=True),
}
check_types()
print(json.dumps({name: list(ask([f"{name}?", "And so?"])) for name, ask in CLIENTS.items()}))

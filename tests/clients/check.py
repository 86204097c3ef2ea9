"""Other people's clients against a running server: `make clients`."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Literal

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or its import fetches one

import litellm
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI, OpenAI
from pydantic import BaseModel

URL = sys.argv[1]
QUESTION = "What is the capital of France?"


class Capital(BaseModel):
    city: Literal["Paris", "Rome"]


@tool
def weather(city: str) -> str:
    """The weather in a city."""
    return f"It is snowing in {city}."


def check_langchain():
    options = {"model": "auto", "base_url": f"{URL}/v1", "api_key": "unused", "temperature": 0, "max_tokens": 60}
    model = ChatOpenAI(**options, stream_usage=True)
    assert "".join(chunk.content for chunk in model.stream(QUESTION)) == model.invoke(QUESTION).content
    for method in ("json_schema", "function_calling"):
        assert model.with_structured_output(Capital, method=method).invoke(QUESTION).city == "Paris"
    question = HumanMessage("What is the weather in Oslo?")
    call = model.bind_tools([weather], tool_choice="any", parallel_tool_calls=False).invoke([question])
    answer = model.bind_tools([weather]).invoke([question, call, weather.invoke(call.tool_calls[0])])
    assert "snow" in answer.content.lower()
    assert "Paris" in OpenAI(**options).invoke("The capital of France is")


def check_litellm():
    options = {"api_base": f"{URL}/v1", "api_key": "unused", "temperature": 0, "max_tokens": 40}
    chat = {"model": "openai/auto", "messages": [{"role": "user", "content": QUESTION}], **options}
    streamed = litellm.stream_chunk_builder(list(litellm.completion(**chat, stream=True)))
    assert streamed.choices[0].message.content == litellm.completion(**chat).choices[0].message.content
    assert json.loads(litellm.completion(**chat, response_format=Capital).choices[0].message.content) == {
        "city": "Paris"
    }
    tools = [{"type": "function", "function": {"name": "note", "parameters": Capital.model_json_schema()}}]
    (call,) = (
        litellm.completion(**chat, tools=tools, tool_choice="required", parallel_tool_calls=False)
        .choices[0]
        .message.tool_calls
    )
    assert Capital.model_validate_json(call.function.arguments)
    assert (
        "Paris"
        in litellm.text_completion(model="text-completion-openai/auto", prompt="The capital of France is", **options)
        .choices[0]
        .text
    )


def check_guidellm(folder):
    command = ["guidellm", "run", "--disable-console", "--backend", f"kind=openai_http,target={URL},model=auto"]
    command += ["--tokenizer", "kind=huggingface_auto,model=HuggingFaceTB/SmolLM2-135M-Instruct"]
    command += ["--data", "kind=synthetic_text,prompt_tokens=64,output_tokens=32"]
    command += ["--profile", "kind=concurrent,streams=8", "--constraint", "kind=max_requests,count=48"]
    subprocess.run([*command, "--output", f"kind=json,path={folder / 'report.json'}"], cwd=folder, check=True)
    metrics = json.loads((folder / "report.json").read_text())["benchmarks"][0]["metrics"]
    assert (metrics["request_totals"]["successful"], metrics["request_totals"]["errored"]) == (48, 0)
    assert metrics["output_token_count"]["successful"]["mean"] == 32


def check_schemathesis(folder):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [
        "schemathesis",
        "run",
        f"{URL}/openapi.json",
        "--checks",
        checks,
        "--seed",
        "0",
        "--request-timeout",
        "600",
    ]
    subprocess.run([*command, "--phases", "coverage,fuzzing"], cwd=folder, check=True)


if __name__ == "__main__":
    check_langchain()
    check_litellm()
    with tempfile.TemporaryDirectory() as folder:
        check_guidellm(Path(folder))
        check_schemathesis(Path(folder))
    print("All clients pass.")

"""transformers' own prompt lookup as a peer for `skelter bench`: `python -m skelter.bench.lookup_peer MODEL PORT`.

It serves one greedy request at a time and sends the answer as one chunk, so its time to first token means nothing.
"""

import json
from typing import Any

import typer
import uvicorn
from fastapi import FastAPI, Response
from transformers import AutoModelForCausalLM, AutoTokenizer


def main(name: str, port: int, lookup_tokens: int = 10) -> None:
    tokenizer: Any = AutoTokenizer.from_pretrained(name)
    model: Any = AutoModelForCausalLM.from_pretrained(name, dtype="bfloat16")
    app = FastAPI()

    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        return {"data": [{"id": name}]}

    @app.post("/v1/chat/completions")
    async def chat(body: dict[str, Any]) -> Response:
        inputs = tokenizer.apply_chat_template(body["messages"], add_generation_prompt=True, return_tensors="pt")
        prompt = inputs.input_ids.shape[1]
        options = {"max_new_tokens": body["max_tokens"], "prompt_lookup_num_tokens": lookup_tokens, "do_sample": False}
        answer = model.generate(**inputs, **options)[0, prompt:]
        chunk = {
            "choices": [{"delta": {"content": tokenizer.decode(answer, skip_special_tokens=True)}}],
            "usage": {"prompt_tokens": prompt, "completion_tokens": len(answer)},
        }
        return Response(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n", media_type="text/event-stream")

    uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning")


if __name__ == "__main__":
    typer.run(main)

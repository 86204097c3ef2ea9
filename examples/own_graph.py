"""Two questions answered at once, and a third that reads both answers: `python examples/own_graph.py [URL]`."""

import os
import sys

from openai import OpenAI

NODES = [
    {"id": "france", "prompt": "What is the capital of France?", "model": "small"},
    {"id": "japan", "prompt": "What is the capital of Japan?"},
    {"id": "both", "prompt": "Which two cities are named above?", "needs": ["france", "japan"]},
]

url = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8000/v1"
client = OpenAI(base_url=url, api_key=os.environ.get("SKELTER_API_KEY") or "unused")

reply = client.chat.completions.create(
    model="auto",
    messages=[{"role": "user", "content": "Answer in one sentence."}],  # every node sees these
    temperature=0,
    max_tokens=40,
    extra_body={"skelter": {"graph": {"nodes": NODES}}},
)
for node in (reply.model_extra or {})["skelter"]["nodes"]:
    print(f"{node['id']}, {node['start']:.2f} to {node['end']:.2f} s, {node['model']} model: {node['text']}")
print(f"\nAnswer: {reply.choices[0].message.content}")

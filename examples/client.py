"""Streams an edit through the `openai` client, and reads the trace: `python examples/client.py [URL]`."""

import os
import sys

from openai import OpenAI

CODE = """def area(width, height):
    if width < 0 or height < 0:
        raise ValueError("a side cannot be negative")
    return width * height
"""

url = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8000/v1"
client = OpenAI(base_url=url, api_key=os.environ.get("SKELTER_API_KEY") or "unused")

stream = client.chat.completions.create(
    model="auto",
    messages=[{"role": "user", "content": f"```python\n{CODE}```\nRename area to surface. Reply with only the code."}],
    temperature=0,
    max_tokens=80,
    stream=True,
)
for chunk in stream:
    print(chunk.choices[0].delta.content or "", end="", flush=True)

(node,) = (chunk.model_extra or {})["skelter"]["nodes"]  # the last chunk carries the trace
print(f"\n\n{node['tokens']} tokens in {node['steps']} steps")

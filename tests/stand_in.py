"""Another OpenAI-compatible server, for what a real model cannot be made to say or do."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

USAGE = {"prompt_tokens": 9, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 8}}
END = {"choices": [], "usage": USAGE}


def delta(content=None, **others):
    return {"choices": [{"delta": {"content": content, **others}}]}


@contextmanager
def stand_in(answer=lambda body: [delta("Hello"), END], owner="another"):
    """`answer` gives a request's chunks. What was sent is kept in `headers` and `bodies`."""
    seen = SimpleNamespace(headers=[], bodies=[])

    class Handler(BaseHTTPRequestHandler):
        def reply(self, parts):
            self.send_response(200)
            self.end_headers()
            with suppress(ConnectionError):
                for part in parts:
                    self.wfile.write(part.encode())

        def do_GET(self):
            self.reply([json.dumps({"data": [{"id": name, "owned_by": owner} for name in ("theirs", "other")]})])

        def do_POST(self):
            seen.headers.append(dict(self.headers))
            seen.bodies.append(body := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.reply(f"data: {json.dumps(chunk, ensure_ascii=False)}\r\n\r\n" for chunk in answer(body))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        seen.port, seen.url = listener.server_port, f"http://127.0.0.1:{listener.server_port}"
        try:
            yield seen
        finally:
            listener.shutdown()

"""The page in a real browser: against a mock API whose streams the tests write, and then against the real server."""

import json
import os
import re
import shutil
import socket
import threading
from contextlib import contextmanager
from queue import SimpleQueue
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import uvicorn
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from fastapi.testclient import TestClient
from playwright.sync_api import expect, sync_playwright

from skelter.deployments.http.routes import create_api
from skelter.deployments.http.website import page_routes
from skelter.deployments.settings import Settings
from support import OPEN_QUESTION, WORDS

CHAT = "**/v1/chat/completions"
QUIET = ["background-networking", "component-update", "sync", "quic"]
ELSEWHERE = "skelter.test"  # the browser finds it on loopback, but trusts it no more than another machine
DONE = "data: [DONE]\n\n"
HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>&lt;"
NODE = {"id": "answer", "title": "Answer", "needs": [], "model": "large", "reason": "why", "critical": True}
NODE |= {"start": 0, "end": 1, "tokens": 8, "steps": 2}
POINTS = [NODE | {"id": "lead"}, *(NODE | {"id": name, "needs": ["lead"], "start": 1, "end": 4} for name in "123")]
LINES = "line\n" * 60  # more than a window holds
WIDE, PHONE = {"width": 1280, "height": 720}, {"width": 360, "height": 640}

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        flags = [*(f"--disable-{name}" for name in QUIET), "--no-first-run", "--no-proxy-server"]
        flags.append(f"--host-resolver-rules=MAP {ELSEWHERE} 127.0.0.1")
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture(scope="module")
def window(browser):
    return browser.new_context(reduced_motion="reduce", viewport=WIDE)


@pytest.fixture(scope="module")
def site():
    """The page's own routes beside a mock API, which answers each chat from the next queue in `streams`."""
    app, streams = FastAPI(), []
    app.include_router(page_routes())
    app.get("/v1/models")(lambda: {"data": [{"id": name} for name in ("auto", "graph", "large", "small")]})
    app.post("/v1/chat/completions")(lambda: StreamingResponse(iter(streams.pop(0).get, None)))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        yield SimpleNamespace(port=listener.getsockname()[1], streams=streams)
        server.should_exit = True
        thread.join()


@pytest.fixture
def stream(site):
    """Makes the answer to the next request, for the test to write as it goes."""
    queues = []

    def stream():
        queues.append(queue := SimpleQueue())
        site.streams.append(queue)
        return SimpleNamespace(
            write=lambda *events: queue.put(encode(events)), end=lambda: (queue.put(DONE), queue.put(None))
        )

    yield stream
    site.streams.clear()
    for queue in queues:
        queue.put(None)


@contextmanager
def visit(window, root, key=None):
    """Whatever a test does, the page may log no error, call on no other origin, and put the key in no address."""
    page, errors, addresses = window.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda line: errors.append(line.text) if line.type == "error" else None)
    page.on("request", lambda request: addresses.append(request.url))
    page.goto(root)
    yield page
    page.close()
    assert [error for error in errors if not re.search("status of (400|401|413|429)", str(error))] == []
    assert [url for url in addresses if not url.startswith(f"{root}/") or (key and key in url)] == []


@pytest.fixture
def page(window, site):
    """Over plain HTTP from another host, where a browser offers a page the least."""
    with visit(window, f"http://{ELSEWHERE}:{site.port}") as page:
        yield page


@pytest.fixture
def stranger(window, server):
    """The real server's page, before it has the key."""
    with visit(window, server.root, server.key) as page:
        yield page


@pytest.fixture
def real(stranger, server):
    with stranger.expect_response(lambda response: response.url.endswith("/v1/models") and response.ok):
        give_key(stranger, server.key)
    return stranger


def box(page):
    return page.get_by_label("Message", exact=True)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def give_key(page, key):
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


def say(page, text):
    box(page).fill(text)
    page.keyboard.press("Enter")


def finish(page):
    expect(button(page, "Send")).to_be_visible()


def ask(page, text):
    say(page, text)
    finish(page)


def amend(page, **fields):
    """Add fields to the page's real requests. Returns the bodies as the page sent them."""
    bodies = []

    def forward(route):
        bodies.append(route.request.post_data_json)
        route.continue_(post_data=json.dumps(bodies[-1] | fields))

    page.route(CHAT, forward)
    return bodies


def chunk(*spans, nodes=(NODE,), route="direct", **delta):
    spans = [{"text": span, "source": "generated"} if isinstance(span, str) else span for span in spans]
    delta["content"] = "".join(span["text"] for span in spans)
    trace = {"route": route, "reason": HOSTILE, "nodes": nodes, "now": 1, "spans": spans}
    return {"choices": [{"delta": delta}], "skelter": trace}


def copied(text, start, index=0):
    origin = {"in": "answer"} if index is None else {"in": "message", "index": index}
    return {"text": text, "source": "copied", "origin": origin | {"start": start, "end": start + len(text)}}


def cut_off(text):
    event = chunk(text)
    event["choices"][0]["finish_reason"] = "length"
    return event


def encode(events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events)


def refuse(page, status, **reply):
    page.route(CHAT, lambda route: route.fulfill(status=status, **reply), times=1)


def contents(body):
    return [message["content"] for message in body["messages"]]


def replay(page, *streams, end=DONE):
    """Answer each request with the next list of events. Returns the requests' bodies."""
    bodies = []

    def answer(route):
        events = encode(streams[len(bodies)])
        bodies.append(route.request.post_data_json)
        route.fulfill(content_type="text/event-stream", body=events + end)

    page.route(CHAT, answer)
    return bodies


def highlighted(page):
    """The marked source, and the text before it in its message."""
    return page.evaluate("""() => {
        const [range] = CSS.highlights.get("source"), before = new Range();
        before.setStart(range.startContainer.parentElement.closest(".text"), 0);
        before.setEnd(range.startContainer, range.startOffset);
        return [range.toString(), before.toString()];
    }""")


def pasted(page):
    """The clipboard's text, taken from the event, as the box would change its line endings."""
    page.evaluate("""() => document.addEventListener("paste", (event) => {
        window.pasted = event.clipboardData.getData("text/plain");
        event.preventDefault();
    }, { once: true })""")
    box(page).press("ControlOrMeta+V")
    return page.evaluate("pasted")


def copy_by_hand(page, locator):
    locator.select_text()
    page.keyboard.press("ControlOrMeta+C")
    return pasted(page)


def copy_with(page, copy_button):
    copy_button.click()
    expect(copy_button).to_have_attribute("data-label", "Copied")
    return pasted(page)


def paint(page):
    """Waits until the browser has reported any scroll or change of size."""
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def grow(page, answer, last_word):
    """Adds more than a window of text to a streamed answer. Returns its last word."""
    answer.write(chunk(LINES, last_word))
    word = page.locator(".piece", has_text=last_word)
    expect(word).to_be_attached()
    paint(page)
    return word


def uncovered(locator):
    return locator.evaluate("""(node) => {
        const { left, top, width, height } = node.getBoundingClientRect();
        return node.contains(document.elementFromPoint(left + width / 2, top + height / 2));
    }""")


def reload_with(page, script):
    """`script` runs after the page has stored its chat, and before it reads it."""
    page.add_init_script(script)
    page.reload()


def test_the_page_needs_no_key_and_is_served_under_a_route_prefix():
    outer = FastAPI()
    outer.mount("/llm", create_api(Mock(), Settings()))
    http = TestClient(outer, base_url="http://127.0.0.1")
    index = http.get("/llm")
    assert index.url.path == "/llm/"
    assert "default-src 'none'" in index.headers["content-security-policy"]
    links = re.findall(r'(?:src|href)="([^"]+)"', index.text)
    assert {http.get(index.url.join(link)).status_code for link in links} == {200}
    assert http.get("/llm/page/api.py").json()["error"]["message"] == "Not Found: GET /llm/page/api.py"


def test_the_graph_colours_models_and_a_comparison_says_that_a_split_text_differs(page):
    nodes = [NODE | {"id": "lead"}, NODE | {"id": "1", "needs": ["lead"], "model": "small", "critical": False}]
    nodes += [NODE | {"id": "2", "needs": ["lead"], "start": 1, "end": 4}]
    nodes += [NODE | {"id": "verdict", "needs": ["lead", "1", "2"], "start": None, "end": None, "reason": ""}]
    split = chunk("Points", nodes=nodes, route="graph")
    split["skelter"]["now"] = 4
    replay(page, [split], [split], [chunk("Prose")])
    say(page, "Why?")
    finish(page)
    fills = page.locator(".node rect").evaluate_all("all => all.map((node) => getComputedStyle(node).fill)")
    assert [fills.index(fill) for fill in fills] == [0, 1, 0, 3]
    assert (page.locator("svg path").count(), page.locator("svg path.critical").count()) == (4, 2)
    lead, _, late = (bar.bounding_box() for bar in page.locator(".timeline i").all())
    assert (late["x"] - lead["x"], late["width"]) == pytest.approx((lead["width"], 3 * lead["width"]), abs=1)
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".comparison")).to_contain_text("A split answer is a different text")


def test_the_timeline_shows_when_each_node_ran(page, stream):
    nodes = [NODE | {"id": "lead", "start": 0.25, "end": 1.5}, NODE | {"id": "1", "start": 1.5, "end": None}]
    nodes.append(NODE | {"id": "2", "start": None, "end": None, "reason": ""})
    stream().write(chunk("Points", nodes=nodes, route="graph"))
    say(page, "Why?")
    times = page.locator(".timeline .when")
    expect(times).to_have_text(["0.25 s to 1.5 s", "from 1.5 s", ""])
    page.keyboard.press("Escape")
    expect(times).to_have_text(["0.25 s to 1.5 s", "from 1.5 s, unfinished", ""])
    assert uncovered(times.first)


@pytest.mark.parametrize(
    ("own", "seconds", "headline"),
    [
        (chunk("Prose"), 2, "2.0\N{MULTIPLICATION SIGN} the tokens a second of plain decoding"),
        (chunk("Points", nodes=POINTS), 2, "The whole answer in 2.0 s against 4.0 s: faster than plain decoding"),
        (chunk("Points", nodes=POINTS), 4, "The whole answer in 4.0 s against 4.0 s: as fast as plain decoding"),
        # It has more tokens a second, as it has four times the tokens.
        (chunk("Points", nodes=POINTS), 6, "The whole answer in 6.0 s against 4.0 s: slower than plain decoding"),
        (cut_off("Poi"), 2, "The last token in 2.0 s against 4.0 s: faster than plain decoding"),
    ],
)
def test_different_texts_are_compared_by_the_time_to_the_whole_answer(page, stream, own, seconds, headline):
    page.evaluate("() => { window.time = 0; performance.now = () => 1000 * time; }")
    first, *answers = stream(), stream(), stream()
    first.write(own)
    first.end()
    ask(page, "Why?")
    page.get_by_role("button", name="Compare").click()
    for lane, answer, event, taken in zip(
        page.locator(".lane").all(), answers, [own, chunk("Prose")], [seconds, 4], strict=True
    ):
        answer.write(event)
        expect(lane.locator(".text")).not_to_be_empty()
        page.evaluate("(taken) => time += taken", taken)
        answer.end()
    finish(page)
    assert page.locator(".verdict").text_content() == headline


def test_an_example_chooses_its_model_in_the_selector_for_its_own_chat(page):
    bodies = replay(page, *[[chunk("Yes")]] * 3)
    selector = page.get_by_label("Model")
    selector.select_option("small")
    for example, model in ("Ask an open question", "graph"), ("Edit code", "auto"), ("Label a list", "auto"):
        page.get_by_role("button", name=example).click()
        finish(page)
        assert selector.input_value() == bodies[-1]["model"] == model
        button(page, "New chat").click()
        assert selector.input_value() == "small"


def test_a_model_that_the_server_lacks_is_not_offered(page):
    page.get_by_label("Model").select_option("small")
    page.route("**/v1/models", lambda route: route.fulfill(json={"data": [{"id": "auto"}, {"id": "large"}]}))
    page.reload()
    expect(page.get_by_role("option")).to_have_text([re.compile("^auto"), re.compile("^large")])
    assert page.get_by_label("Model").input_value() == "auto"


def test_the_keyboard_alone_reaches_an_example_each_source_and_the_comparison(page):
    answer = [chunk(copied("Rename", 0), " it ", copied("Rename", 0, index=None))]
    bodies = replay(page, answer, answer, answer)

    def tab_to(locator):
        for _ in range(10):
            page.keyboard.press("Tab")
            if locator.evaluate("node => node === document.activeElement"):
                return
        pytest.fail(f"Tab does not reach {locator}")

    tab_to(page.get_by_role("button", name="Edit code"))
    page.keyboard.press("Enter")
    finish(page)
    tab_to(page.locator(".answer .copied").first)
    expect(page.locator("#source")).to_contain_text("from the prompt")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#source")).to_contain_text("earlier in this answer")
    tab_to(page.get_by_role("button", name="Compare"))
    page.keyboard.press("Enter")
    expect(page.locator(".comparison")).to_contain_text("The same text")
    tab_to(box(page))
    for key in "a", "Shift+Enter", "b":
        page.keyboard.press(key)
    expect(box(page)).to_have_value("a\nb")
    assert len(bodies) == 3


def test_a_source_is_found_by_code_points_in_an_earlier_turn_and_quoted_on_a_phone(page):
    page.set_viewport_size({"width": 320, "height": 600})
    first, wide = "😀😀 one **two** 😀 two", "w" * 300
    nodes = [NODE | {"id": str(number), "title": wide} for number in range(8)]
    second = [chunk(copied("😀 two", first.index("😀 two")), f"\n```\n{wide}\n```", nodes=nodes, route="graph")]
    replay(page, [chunk("Yes")], second, second, second)
    for text in first, wide:
        say(page, text)
        finish(page)
    page.locator(".answer .copied").dispatch_event("click")
    assert highlighted(page) == ["😀 two", "😀😀 one **two** "]
    expect(page.locator("#source mark")).to_be_in_viewport()
    page.get_by_role("button", name="Compare").last.click()
    finish(page)
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_html_stays_text_and_thinking_is_folded_and_not_sent_back(page):
    nodes = [NODE | {"title": HOSTILE, "reason": HOSTILE}, NODE | {"id": HOSTILE}]
    thought = chunk(reasoning_content=HOSTILE)
    bodies = replay(page, [thought, chunk(copied(HOSTILE, 0), f" **{HOSTILE}**", nodes=nodes)], [chunk("Yes")])
    say(page, HOSTILE)
    finish(page)
    page.locator(".answer .copied").hover()
    for place in ".prompt .text", ".answer .copied", ".answer strong", "details .text", "#source mark":
        expect(page.locator(place)).to_have_text(HOSTILE)
    expect(page.locator(".timeline .title").first).to_have_text(HOSTILE)
    expect(page.locator("body :is(img, script):not(h1 *)")).to_have_count(0)
    expect(page.locator("details .text")).to_be_hidden()
    say(page, "More")
    finish(page)
    assert bodies[1]["messages"][1] == {"role": "assistant", "content": f"{HOSTILE} **{HOSTILE}**"}


def test_markup_comes_out_the_same_however_the_stream_is_cut(page):
    text = "## Use **this**\nx**2 + y**2, `a`:\n````md\n```py\n  f(**a**)\n```\n````\nDone"
    replay(page, [chunk(text)], [*map(chunk, text)])
    for _ in range(2):
        ask(page, "Show me")
        answer = page.locator(".answer .text").last
        assert answer.text_content() == text
        assert answer.locator("pre").all_text_contents() == ["````md\n```py\n  f(**a**)\n```\n````\n"]
        assert answer.locator("strong").all_text_contents() == ["Use ", "this", "\n"]
        assert answer.locator("code").all_text_contents() == ["a"]
        assert answer.locator(".marker").all_text_contents() == ["## ", "**", "**", "`", "`", "````md\n", "````\n"]


# An answer, and the code of each of its blocks.
EXACT = {
    "const s = `a ${b}`;\nnow=`date`\nf(**a, **b)\nx **2 + y** 3\nls **/*.py src/**\n## comment\n": [],
    "\n\n\tif x:  \n\t\ty  =  1\n\n\n  😀 \N{NO-BREAK SPACE}end ": [],
    "Here:\n\n```py\n\tx = `1`  \n\n## **a**\n```\n\nand\n```\ntwo\n```": ["\tx = `1`  \n\n## **a**\n", "two\n"],
    "Here:\r\n```py\r\nx = 1\r\n\r\ny = 2\r\n```\r\nDone\r\n": ["x = 1\r\n\r\ny = 2\r\n"],
    "~~~sh\n```\nls ~\n~~~~\n```\n~~~\n```\n": ["```\nls ~\n", "~~~\n"],
    "````md\n```py\nx\n```\n````\nDone": ["```py\nx\n```\n"],
    "1. Do:\n   ```py\n   if x:\n\n       y\n   ```\n2. ```sh\n   ls\n   ```\n": ["if x:\n\n    y\n", "ls\n"],
    "  ```py\nif x:\n    y\n  ```": ["if x:\n    y\n"],
    '```py\ndef f():\n    """\n    ```\n    """\n```': ['def f():\n    """\n    ```\n    """\n'],
    "```py\nunclosed(\n  1": ["unclosed(\n  1"],
    "```one line``` is no fence\nTitle\n~~~~~\ntext": ["text"],
}


def test_an_answer_and_its_code_are_copied_exactly_by_hand_and_by_button(page):
    assert page.evaluate("navigator.clipboard") is None
    replay(page, *([*map(chunk, text)] for text in EXACT))
    for text, blocks in EXACT.items():
        ask(page, "Show me")
        turn = page.locator(".turn").last
        assert copy_by_hand(page, turn.locator(".answer .text")) == text
        assert copy_with(page, button(turn, "Copy answer")) == text
        assert [copy_with(page, each) for each in button(turn, "Copy code").all()] == blocks


def test_the_users_own_message_is_shown_exactly(page):
    text = "Mend `this`:\n```js\n\t`a ${b}`\n```\n## f(**a, **b)"
    replay(page, [chunk("Yes")])
    ask(page, text)
    assert copy_by_hand(page, page.locator(".prompt .text")) == text


def test_a_drag_over_lines_of_code_copies_those_lines_alone(page):
    replay(page, [chunk("```py\n", "if", " x:\n\n\t`y`", "**2", "\n```\n")])
    ask(page, "Show me")
    first, last = (page.locator(".answer").get_by_text(text, exact=True).bounding_box() for text in ("if", "**2"))
    page.mouse.move(first["x"] + 1, first["y"] + 5)
    page.mouse.down()
    page.mouse.move(last["x"] + last["width"] + 50, last["y"] + 5)
    page.mouse.up()
    page.keyboard.press("ControlOrMeta+C")
    assert pasted(page) == "if x:\n\n\t`y`**2"


def test_no_label_of_a_button_is_in_a_selection(page):
    replay(page, [cut_off("```\ncode\n```\nwords")])
    ask(page, "Show me")
    everything = copy_by_hand(page, page.locator("body"))
    assert everything.count("```\ncode\n```\nwords") == 1
    assert re.findall("Copy|Edit message|New chat|Compare", everything) == []


def test_copying_works_on_loopback_and_says_when_it_fails(window, site):
    with visit(window, f"http://127.0.0.1:{site.port}") as page:
        replay(page, [chunk("`a`\r\n\tb")])
        ask(page, "Show me")
        page.evaluate("() => { document.execCommand = () => false; }")
        assert copy_with(page, button(page, "Copy answer")) == "`a`\r\n\tb"
        page.evaluate("() => { navigator.clipboard.writeText = () => Promise.reject(); }")
        button(page, "Copy answer").click()
        expect(button(page, "Copy answer")).to_have_attribute("data-label", "Could not copy")


def test_a_double_click_sends_once_and_stops_once(page, stream):
    answer = stream()
    box(page).fill("Hello")
    button(page, "Send").dblclick()
    answer.write(chunk("Still going"))
    expect(page.locator(".answer .text")).to_have_text("Still going")
    page.keyboard.type("The next")
    button(page, "Stop").dblclick(delay=50)
    expect(page.locator(".answer")).to_contain_text("Stopped.")
    assert (page.locator(".turn").count(), box(page).input_value()) == (1, "The next")


def test_a_double_tap_that_the_browser_does_not_count_leaves_the_answer_running(page, stream):
    answer = stream()
    box(page).fill("Hello")
    page.evaluate("""() => {
        const taps = ["send", "stop"].map((id) => [id, new MouseEvent("click", { detail: 1, bubbles: true })]);
        for (const [id, tap] of taps) document.getElementById(id).dispatchEvent(tap);
    }""")
    answer.write(chunk("Still going"))
    expect(page.locator(".answer .text")).to_have_text("Still going")


def test_enter_pressed_twice_on_send_leaves_the_answer_running(page, stream):
    answer = stream()
    box(page).fill("Hello")
    button(page, "Send").press("Enter")
    page.keyboard.press("Enter")
    answer.write(chunk("Still going"))
    expect(page.locator(".answer .text")).to_have_text("Still going")


def test_a_double_click_on_an_example_does_nothing_to_what_takes_its_place(page, stream):
    stream().write(chunk("word " * 2000))
    place = page.get_by_role("button", name="Proofread").bounding_box()
    page.mouse.click(place["x"] + 30, place["y"] + 30)
    expect(page.locator(".answer .text")).not_to_be_empty()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    assert (page.locator(".turn").count(), page.evaluate("getSelection().toString()")) == (1, "")


def test_a_message_that_is_stopped_before_its_first_token_stays_out_of_the_box_until_it_is_asked_for(page, stream):
    stream()
    with page.expect_response(CHAT):
        say(page, "First")
    page.keyboard.press("Escape")
    finish(page)
    page.keyboard.type("Second")
    assert box(page).input_value() == "Second"
    button(page, "Edit message").click()
    assert box(page).input_value() == "Second\n\nFirst"

    bodies = replay(page, [chunk("Yes")])
    button(page, "Send again").click()
    finish(page)
    assert page.locator(".turn .text").all_text_contents() == ["First", "Yes"]
    assert (contents(bodies[0]), box(page).input_value()) == (["First"], "Second\n\nFirst")


def test_errors_show_before_and_in_a_stream_and_an_unanswered_message_is_left_out_of_the_history(page):
    bodies = replay(page, [chunk("Half"), {"error": {"message": HOSTILE}}], [chunk("Cut")], end="")
    refuse(page, 429, json={"error": {"message": "Full."}})
    ask(page, "First")
    assert box(page).input_value() == ""
    for text in "Second", "Third":
        ask(page, text)
    expect(page.get_by_role("alert")).to_have_text(["Full.", HOSTILE, re.compile("connection was lost")])
    assert contents(bodies[1]) == ["Second", "Half", "Third"]
    assert [button(turn, "Send again").count() for turn in page.locator(".turn").all()] == [1, 0, 0]


TOO_LONG = {"error": {"message": "It has 9000 tokens.", "code": "context_length_exceeded"}}
refusals = pytest.mark.parametrize(
    ("status", "reply", "detail"),
    [
        (400, {"json": TOO_LONG}, "It has 9000 tokens."),
        (200, {"body": encode([TOO_LONG])}, "It has 9000 tokens."),
        (413, {"body": "<h1>A proxy's refusal</h1>"}, "The server answered with status 413."),
    ],
)


@refusals
def test_a_full_chat_offers_a_new_one_that_starts_with_the_unanswered_message(page, status, reply, detail):
    bodies = replay(page, [chunk("Yes")], [chunk("Yes")])
    ask(page, "First")
    refuse(page, status, **reply)
    ask(page, "Second")
    expect(page.get_by_role("alert")).to_contain_text("This chat is full")
    expect(page.locator(".reply > .note").last).to_have_text(detail)
    button(page, "Start a new chat").dblclick()
    page.keyboard.press("Enter")
    finish(page)
    assert page.locator(".turn .text").all_text_contents() == ["Second", "Yes"]
    assert contents(bodies[1]) == ["Second"]


@refusals
def test_a_first_message_that_is_too_long_is_to_be_shortened(page, status, reply, detail):
    for text in "Far too long", "Still too long":
        refuse(page, status, **reply)
        ask(page, text)
        last = page.locator(".turn").last
        expect(last.get_by_role("alert")).to_contain_text("This message is too long")
        expect(last).to_contain_text(detail)
        assert last.get_by_role("button").all_text_contents() == ["Edit message"]


def test_an_answer_that_fills_the_context_offers_a_new_chat_and_another_refusal_does_not(page):
    replay(page, [chunk("Yes")], [cut_off("Half")])
    ask(page, "First")
    refuse(page, 400, json={"error": {"message": "Wrong.", "code": None}})
    for text in "Second", "Third":
        ask(page, text)
    expect(page.get_by_role("alert")).to_have_text(["Wrong.", re.compile("cut off, as this chat fills the model's")])
    button(page, "Start a new chat").click()
    assert (page.locator(".turn").count(), box(page).input_value()) == (0, "")


def test_a_split_answer_that_is_cut_short_does_not_blame_the_context(page):
    event = cut_off("Half")
    event["skelter"]["route"] = "graph"
    replay(page, [event])
    ask(page, "First")
    expect(page.get_by_role("alert")).to_contain_text("The split answer had no room")
    expect(button(page, "Start a new chat")).to_have_count(0)


@pytest.mark.parametrize("size", [WIDE, PHONE])
def test_the_view_follows_an_answer_except_while_the_user_has_scrolled_up(page, stream, size):
    page.set_viewport_size(size)
    page.emulate_media(reduced_motion="no-preference")
    page.evaluate("() => { window.time = 0; performance.now = () => time; }")
    answer = stream()
    say(page, "Hello")
    assert uncovered(grow(page, answer, "first"))
    assert uncovered(grow(page, answer, "second"))
    top = page.evaluate("scrollBy({ top: -20, behavior: 'instant' }), scrollY")
    third = grow(page, answer, "third")
    assert page.evaluate("scrollY") == top
    # After a pause the user sets off for the end, which has moved on by the time that they are there.
    page.evaluate("time += 1000, scrollBy({ top: 10, behavior: 'instant' })")
    paint(page)
    assert not uncovered(grow(page, answer, "fourth"))
    third.evaluate("(node) => node.scrollIntoView({ block: 'end', behavior: 'instant' })")
    paint(page)
    assert uncovered(grow(page, answer, "fifth"))
    answer.write(cut_off(LINES))
    answer.end()
    finish(page)
    assert uncovered(button(page, "Start a new chat"))


def test_a_lane_of_a_comparison_follows_its_text_until_the_user_scrolls_up(page, stream):
    first, answer = stream(), stream()
    first.write(chunk("Yes"))
    first.end()
    ask(page, "Hello")
    page.get_by_role("button", name="Compare").click()
    assert uncovered(grow(page, answer, "first"))
    lane = page.locator(".lane .box").first
    lane.evaluate("(node) => node.scrollTop = 30")
    grow(page, answer, "second")
    assert lane.evaluate("(node) => node.scrollTop") == 30


def test_a_reload_keeps_the_chat_as_it_was_and_a_new_chat_clears_it(page):
    split = chunk(copied("two", 4), {"text": "\n```\nx\n```\n", "source": "draft"}, nodes=POINTS, route="graph")
    split["skelter"]["unknown"] = {"key": 1}
    answer = [chunk(reasoning_content="Hmm"), split]
    bodies = replay(page, answer, answer, *[[chunk("Yes")]] * 3)
    page.get_by_label("Model").select_option("graph")
    ask(page, "one two")
    page.get_by_role("button", name="Compare").click()
    finish(page)
    refuse(page, 400, json=TOO_LONG)
    ask(page, "Too much")
    box(page).fill("A draft\n")
    drawn = page.locator("#turns").inner_html()
    for _ in range(2):
        page.reload()
        assert page.locator("#turns").inner_html() == drawn
    assert (page.get_by_label("Model").input_value(), box(page).input_value()) == ("graph", "A draft\n")
    page.locator(".answer .copied").hover()
    assert highlighted(page) == ["two", "one "]
    ask(page, "More")
    assert contents(bodies[3]) == ["one two", "two\n```\nx\n```\n", "More"]

    button(page, "New chat").click()
    page.reload()
    expect(page.locator("#welcome")).to_be_visible()
    ask(page, "Afresh")
    assert contents(bodies[4]) == ["Afresh"]
    assert bodies[0]["cache_salt"] == bodies[3]["cache_salt"] != bodies[4]["cache_salt"]


def test_a_reload_in_mid_answer_keeps_what_had_come(page, stream):
    stream().write(chunk("Half"))
    say(page, "First")
    expect(page.locator(".answer .text")).to_have_text("Half")
    page.reload()
    stream()
    with page.expect_response(CHAT) as second:
        say(page, "Second")
    page.reload()
    assert contents(second.value.request.post_data_json) == ["First", "Half", "Second"]
    assert page.locator(".turn .text").all_text_contents() == ["First", "Half", "Second", ""]
    assert page.locator(".reply > .note").all_text_contents() == ["The page was reloaded before the answer ended."] * 2
    expect(button(page, "Send again")).to_be_enabled()


@pytest.mark.parametrize(
    ("damage", "kept"),
    [
        ("stored.slice(0, -9)", []),
        ("'null'", []),
        ("JSON.stringify({ ...chat, turns: 7 })", []),
        ("(chat.turns[1] = null, JSON.stringify(chat))", ["First", "Yes"]),
        ("(chat.turns[1].run.spans = [{}], JSON.stringify(chat))", ["First", "Yes"]),
        ("(chat.turns[1].run.trace.nodes[0].start = 'x', JSON.stringify(chat))", ["First", "Yes"]),
    ],
)
def test_a_damaged_chat_is_restored_as_far_as_the_damage(page, damage, kept):
    bodies = replay(page, *[[chunk("Yes")]] * 3)
    for text in "First", "Second":
        ask(page, text)
    item = "sessionStorage['skelter chat /']"
    reload_with(page, f"{{ const stored = {item}, chat = JSON.parse(stored); {item} = {damage} }}")
    expect(page.get_by_text("The stored chat was damaged")).to_be_visible()
    ask(page, "Third")
    assert contents(bodies[2]) == [*kept, "Third"]


def fill_storage(page, room):
    page.evaluate(
        """(room) => {
        let filler = "";
        for (let size = 2 ** 23; size >= 1; size /= 2) {
            try { filler = sessionStorage.filler = filler + "x".repeat(size); } catch {}
        }
        sessionStorage.filler = filler.slice(room);
    }""",
        room,
    )


def test_a_storage_that_is_nearly_full_keeps_every_text_and_the_newest_tints(page):
    replay(page, *[[chunk(*"x" * 200)]] * 2)
    fill_storage(page, room=10_000)  # a turn with its tints takes about 7,000 characters
    for text in "First", "Second":
        ask(page, text)
    page.reload()
    assert page.locator(".turn .text").all_text_contents() == ["First", "x" * 200, "Second", "x" * 200]
    assert [turn.locator(".piece.generated").count() for turn in page.locator(".turn").all()] == [0, 200]


def test_a_storage_that_is_full_is_reported_and_gives_back_no_stale_chat(page):
    replay(page, [chunk("Yes")], [chunk("x" * 5000)])
    warning = page.get_by_text("a reload will lose it")
    ask(page, "First")
    assert warning.is_hidden()
    fill_storage(page, room=0)
    ask(page, "Second")
    assert warning.is_visible()
    page.reload()
    assert page.locator(".turn").count() == 0


def test_the_page_and_its_key_work_with_no_storage(page):
    page.route("**/v1/models", lambda route: route.fulfill(status=401), times=1)
    reload_with(page, "Object.defineProperty(window, 'sessionStorage', { get() { throw new Error('denied'); } })")
    give_key(page, "secret")
    replay(page, [chunk("Yes")])
    with page.expect_request(CHAT) as sent:
        ask(page, "Hello")
    assert sent.value.headers["authorization"] == "Bearer secret"
    assert page.locator(".answer .text").text_content() == "Yes"
    assert page.get_by_text("a reload will lose it").is_visible()


def test_the_page_follows_the_wish_for_dark_colours_and_less_motion(page):
    def looks():
        return page.evaluate("""() => [
            getComputedStyle(document.body).backgroundColor.match(/\\d+/g).every((level) => level < 60),
            getComputedStyle(document.documentElement).scrollBehavior,
        ]""")

    assert looks() == [False, "auto"]
    page.emulate_media(color_scheme="dark", reduced_motion="no-preference")
    assert looks() == [True, "smooth"]


def test_the_key_is_asked_for_until_it_is_right_and_outlasts_a_reload(stranger, server):
    give_key(stranger, "wrong 🔑")
    expect(stranger.get_by_role("dialog")).to_contain_text("refused that key")
    stranger.keyboard.press("Escape")
    expect(stranger.get_by_role("alert")).to_have_text("The API key is missing or wrong.")
    amend(stranger, max_tokens=2)
    say(stranger, "Hello")
    give_key(stranger, server.key)
    expect(stranger.locator(".answer .text")).not_to_be_empty()
    expect(stranger.get_by_text("The API key is missing or wrong.")).to_have_count(0)
    with stranger.expect_response("**/v1/models") as listing:
        stranger.reload()
    assert listing.value.ok


def test_a_copy_shows_its_source_and_is_compared_with_plain_decoding_from_a_cold_cache(real):
    bodies = amend(real, max_tokens=30)
    say(real, f"Repeat this list exactly, and say nothing else:\n{WORDS}")
    finish(real)
    piece = real.locator(".answer .copied[tabindex]").last
    piece.hover()
    assert highlighted(real)[0] == piece.text_content()
    colour = "node => getComputedStyle(node).backgroundColor"
    assert piece.evaluate(colour) == real.locator(".legend .copied").evaluate(colour)
    assert piece.evaluate(colour) != real.locator(".answer .generated").first.evaluate(colour)

    real.get_by_role("button", name="Compare").click()
    expect(real.locator(".verdict")).to_have_text(re.compile(r"\d\.\d. the tokens a second"))
    expect(real.locator(".comparison")).to_contain_text("The same text, word for word")
    for lane in real.locator(".lane").all():
        expect(lane).to_contain_text(re.compile(r"tokens/s[\d.]+first token[\d.]+ sfor 30 tokens"))
    expect(real.locator(".lane").last.locator(".copied, .draft")).to_have_count(0)
    assert [(body["model"], body["skelter"]["speculation"]) for body in bodies[1:]] == [
        ("auto", "auto"),
        ("large", "off"),
    ]
    assert len({body["cache_salt"] for body in bodies}) == 3
    assert bodies[0]["messages"] == bodies[1]["messages"] == bodies[2]["messages"]


def test_an_answer_shows_as_it_comes_and_what_was_stopped_stays_in_the_chat(real):
    bodies = amend(real, ignore_eos=True)
    say(real, "Hello")
    expect(real.locator(".answer .text")).not_to_be_empty()
    real.get_by_role("button", name="Stop").click()
    expect(real.locator(".answer")).to_contain_text("Stopped.")
    say(real, "Go on")
    expect(real.locator(".answer .text").last).not_to_be_empty()
    real.reload()
    expect(real.locator(".reply > .note")).to_have_text(["Stopped.", re.compile("was reloaded")])
    real.get_by_role("button", name="New chat").click()
    say(real, "Afresh")
    expect(real.locator(".answer .text")).not_to_be_empty()
    real.keyboard.press("Escape")
    finish(real)
    roles = [[message["role"] for message in body["messages"]] for body in bodies]
    assert roles == [["user"], ["user", "assistant", "user"], ["user"]]
    assert bodies[0]["cache_salt"] == bodies[1]["cache_salt"] != bodies[2]["cache_salt"]


def test_a_split_answer_is_drawn_as_its_trace_has_it(real):
    amend(real, max_tokens=150)
    real.get_by_label("Model").select_option("graph")
    real.evaluate("""() => {
        const parse = JSON.parse;
        JSON.parse = (text) => (window.lastChunk = parse(text));
    }""")
    say(real, OPEN_QUESTION)
    finish(real)
    nodes = real.evaluate("lastChunk.skelter.nodes")
    assert len(nodes) > 2
    expect(real.locator("svg .node text")).to_have_text([node["id"] for node in nodes])
    expect(real.locator("svg .node.critical text")).to_have_text([node["id"] for node in nodes if node["critical"]])
    expect(real.locator(".timeline .title")).to_contain_text([node["title"] for node in nodes])
    expect(real.locator(".timeline .note")).to_have_text([f"{node['model']}: {node['reason']}" for node in nodes])
    expect(real.locator(".answer strong").first).to_have_text(nodes[1]["title"])
    drawn = real.locator("#turns").inner_html()
    real.reload()
    assert real.locator("#turns").inner_html() == drawn


def test_the_servers_refusal_of_a_long_message_is_understood(real):
    ask(real, "word " * 40_000)
    expect(real.get_by_role("alert")).to_contain_text("This message is too long")
    expect(real.locator(".reply > .note")).to_contain_text("maximum context length")

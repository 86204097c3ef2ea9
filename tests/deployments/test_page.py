"""The page in a real browser. What a model cannot be made to say is replayed from a crafted stream."""

import json
import os
import re
import shutil
from unittest.mock import Mock

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from playwright.sync_api import expect, sync_playwright

from skelter.deployments.api import create_api
from support import OPEN_QUESTION, WORDS

CHAT = "**/v1/chat/completions"
QUIET = ["background-networking", "component-update", "sync", "quic"]
HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>&lt;"
NODE = {"id": "answer", "title": "Answer", "needs": [], "model": "large", "reason": "why", "critical": True}
NODE |= {"start": 0, "end": 1, "tokens": 8, "steps": 2}

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser(server):
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        flags = [*(f"--disable-{name}" for name in QUIET), "--no-first-run"]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture(scope="module")
def window(browser):
    return browser.new_context(reduced_motion="reduce")


@pytest.fixture
def stranger(window, server):
    """The page before it has the key. Whatever a test does, it may log no error and call on no other origin."""
    page, errors, addresses = window.new_page(), [], []
    page.on("pageerror", errors.append)
    page.on("console", lambda line: errors.append(line.text) if line.type == "error" else None)
    page.on("request", lambda request: addresses.append(request.url))
    page.add_init_script("delete Crypto.prototype.randomUUID")  # as over plain HTTP
    page.goto(server.root)
    yield page
    page.close()
    assert [error for error in errors if not re.search("status of (401|429)", str(error))] == []
    assert [url for url in addresses if not url.startswith(f"{server.root}/") or server.key in url] == []


@pytest.fixture
def page(stranger, server):
    give_key(stranger, server.key)
    expect(stranger.get_by_role("option")).to_have_count(4)
    return stranger


def give_key(page, key):
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


def say(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def finish(page):
    expect(page.get_by_role("button", name="Send")).to_be_visible()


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


def replay(page, *streams, end="data: [DONE]\n\n"):
    """Answer each request with the next list of events. Returns the requests' bodies."""
    bodies = []

    def answer(route):
        events = "".join(f"data: {json.dumps(event)}\n\n" for event in streams[len(bodies)])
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


def test_the_page_needs_no_key_and_is_served_under_a_route_prefix():
    outer = FastAPI()
    outer.mount("/llm", create_api(Mock(), Mock()))
    http = TestClient(outer)
    index = http.get("/llm")
    assert index.url.path == "/llm/"
    assert "default-src 'none'" in index.headers["content-security-policy"]
    links = re.findall(r'(?:src|href)="([^"]+)"', index.text)
    assert {http.get(index.url.join(link)).status_code for link in links} == {200}
    assert http.get("/llm/page/api.py").json()["error"]["message"] == "Not Found: GET /llm/page/api.py"


def test_the_key_is_asked_for_until_it_is_right_and_outlasts_a_reload(stranger, server):
    give_key(stranger, "wrong 🔑")
    expect(stranger.get_by_role("dialog")).to_contain_text("refused that key")
    stranger.keyboard.press("Escape")
    expect(stranger.get_by_role("alert")).to_have_text("The API key is missing or wrong.")
    amend(stranger, max_tokens=2)
    say(stranger, "Hello")
    give_key(stranger, server.key)
    expect(stranger.get_by_role("option")).to_have_count(4)
    expect(stranger.locator(".answer .text")).not_to_be_empty()
    expect(stranger.get_by_role("alert")).to_have_count(0)
    stranger.reload()
    expect(stranger.get_by_role("option")).to_have_count(4)


def test_a_copy_shows_its_source_and_is_compared_with_plain_decoding_from_a_cold_cache(page):
    bodies = amend(page, max_tokens=30)
    say(page, f"Repeat this list exactly, and say nothing else:\n{WORDS}")
    finish(page)
    piece = page.locator(".answer .copied[tabindex]").last
    piece.hover()
    assert highlighted(page)[0] == piece.text_content()
    colour = "node => getComputedStyle(node).backgroundColor"
    assert piece.evaluate(colour) == page.locator(".legend .copied").evaluate(colour)
    assert piece.evaluate(colour) != page.locator(".answer .generated").first.evaluate(colour)

    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".verdict")).to_have_text(re.compile(r"\d\.\d. the tokens a second"))
    expect(page.locator(".comparison")).to_contain_text("The same text, word for word")
    for lane in page.locator(".lane").all():
        expect(lane).to_contain_text(re.compile(r"tokens/s[\d.]+first token[\d.]+ sfor 30 tokens"))
    expect(page.locator(".lane").last.locator(".copied, .draft")).to_have_count(0)
    assert [(body["model"], body["skelter"]["speculation"]) for body in bodies[1:]] == [
        ("auto", "auto"),
        ("large", "off"),
    ]
    assert len({body["cache_salt"] for body in bodies}) == 3
    assert bodies[0]["messages"] == bodies[1]["messages"] == bodies[2]["messages"]


def test_an_answer_shows_as_it_comes_and_what_was_stopped_stays_in_the_chat(page):
    bodies = amend(page, ignore_eos=True)
    say(page, "Hello")
    expect(page.locator(".answer .text")).not_to_be_empty()
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".answer")).to_contain_text("Stopped.")
    say(page, "Go on")
    expect(page.locator(".answer .text").last).not_to_be_empty()
    page.get_by_role("button", name="New chat").click()
    say(page, "Afresh")
    expect(page.locator(".answer .text")).not_to_be_empty()
    page.keyboard.press("Escape")
    finish(page)
    roles = [[message["role"] for message in body["messages"]] for body in bodies]
    assert roles == [["user"], ["user", "assistant", "user"], ["user"]]
    assert bodies[0]["cache_salt"] == bodies[1]["cache_salt"] != bodies[2]["cache_salt"]


def test_a_split_answer_is_drawn_as_its_trace_has_it(page):
    amend(page, max_tokens=150)
    page.get_by_label("Model").select_option("graph")
    page.evaluate("""() => {
        const parse = JSON.parse;
        JSON.parse = (text) => (window.lastChunk = parse(text));
    }""")
    say(page, OPEN_QUESTION)
    finish(page)
    nodes = page.evaluate("lastChunk.skelter.nodes")
    assert len(nodes) > 2
    expect(page.locator("svg .node text")).to_have_text([node["id"] for node in nodes])
    expect(page.locator("svg .node.critical text")).to_have_text([node["id"] for node in nodes if node["critical"]])
    expect(page.locator(".timeline .title")).to_contain_text([node["title"] for node in nodes])
    expect(page.locator(".timeline .note")).to_have_text([f"{node['model']}: {node['reason']}" for node in nodes])
    expect(page.locator(".answer strong").first).to_have_text(nodes[1]["title"])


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
    tab_to(page.get_by_label("Message", exact=True))
    for key in "a", "Shift+Enter", "b":
        page.keyboard.press(key)
    expect(page.get_by_label("Message", exact=True)).to_have_value("a\nb")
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
        say(page, "Show me")
        finish(page)
        answer = page.locator(".answer .text").last
        assert answer.text_content() == "Use this\nx**2 + y**2, a:\n```py\n  f(**a**)\n```\nDone"
        assert answer.locator("pre").all_text_contents() == ["```py\n  f(**a**)\n```\n"]
        assert "".join(answer.locator("strong").all_text_contents()) == "Use this\n"


def test_errors_show_before_and_in_a_stream_and_an_unanswered_message_is_handed_back(page):
    bodies = replay(page, [chunk("Half"), {"error": {"message": HOSTILE}}], [chunk("Cut")], end="")
    page.route(CHAT, lambda route: route.fulfill(status=429, json={"error": {"message": "Full."}}), times=1)
    say(page, "First")
    expect(page.get_by_label("Message", exact=True)).to_have_value("First")
    for text in "Second", "Third":
        say(page, text)
        finish(page)
    expect(page.get_by_role("alert")).to_have_text(["Full.", HOSTILE, re.compile("connection was lost")])
    assert [message["content"] for message in bodies[1]["messages"]] == ["Second", "Half", "Third"]


def test_the_page_follows_the_wish_for_dark_colours_and_less_motion(page):
    def looks():
        return page.evaluate("""() => [
            getComputedStyle(document.body).backgroundColor.match(/\\d+/g).every((level) => level < 60),
            getComputedStyle(document.documentElement).scrollBehavior,
        ]""")

    assert looks() == [False, "auto"]
    page.emulate_media(color_scheme="dark", reduced_motion="no-preference")
    assert looks() == [True, "smooth"]

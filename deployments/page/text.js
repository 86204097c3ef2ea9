// A message on the page, tinted by source. It only grows, so a finished line is never drawn again.

import { element } from "./dom.js";
import { fenceAfter, styled } from "./markup.js";

/** For each piece on the page: its span, and where in the message it starts. */
export const pieces = new WeakMap();

export class Passage {
  value = "";
  spans = []; // the server's, each with its `start` and `end` in `value`, its `passage`, and its `first` piece
  #lineStart = 0;
  #line = null;
  #fence = "";
  #block;
  #literal;
  #tabStop = null;

  /** A `literal` passage shows every character, with no Markdown. */
  constructor(root, literal = false) {
    this.root = root;
    this.#literal = literal;
    this.#block = root.appendChild(element("div", {}));
  }

  append(spans) {
    for (const span of spans) {
      const start = this.value.length;
      this.value += span.text;
      this.spans.push({ ...span, start, end: this.value.length, passage: this });
    }
    const focused = this.#line?.contains(document.activeElement) && pieces.get(document.activeElement).span;
    this.#line?.remove();
    for (let end; (end = this.value.indexOf("\n", this.#lineStart) + 1); this.#lineStart = end) {
      const fence = this.#drawLine(end);
      if (fence !== this.#fence) this.#block = this.root.appendChild(element(fence ? "pre" : "div", {}));
      this.#fence = fence;
    }
    this.#drawLine(this.value.length);
    if (focused) focused.first.focus({ preventScroll: true });
  }

  /** The part of the page that shows `value.slice(start, end)`. */
  range(start, end) {
    const range = new Range();
    const within = [...this.root.querySelectorAll(".piece")]
      .map((piece) => ({ node: piece.firstChild, at: pieces.get(piece).start }))
      .filter(({ node, at }) => at < end && at + node.length > start);
    if (within.length) {
      const [first, last] = [within[0], within.at(-1)];
      range.setStart(first.node, Math.max(0, start - first.at));
      range.setEnd(last.node, Math.min(last.node.length, end - last.at));
    }
    return range;
  }

  /** Returns the fence that is open after the line. */
  #drawLine(end) {
    const start = this.#lineStart;
    const line = this.value.slice(start, end);
    const fence = this.#literal ? "" : fenceAfter(line, this.#fence);
    const whole = [[0, line.length, "span"]];
    const parts = this.#literal ? whole : fence !== this.#fence ? [] : fence ? whole : styled(line);
    const nodes = parts.map(([from, to, tag]) => element(tag, {}, ...this.#cut(start + from, start + to)));
    this.#line = this.#block.appendChild(element("span", {}, ...nodes));
    for (const piece of this.#line.querySelectorAll(".copied")) this.#makeFocusable(piece);
    return fence;
  }

  #cut(from, to) {
    const spans = this.spans.filter((span) => Math.max(from, span.start) < Math.min(to, span.end));
    return spans.map((span) => {
      const start = Math.max(from, span.start);
      const text = this.value.slice(start, Math.min(to, span.end));
      const piece = element("span", { class: `piece ${span.source ?? ""}` }, text);
      pieces.set(piece, { span, start });
      return piece;
    });
  }

  /** A passage has one tab stop, however many spans were copied. Arrow keys reach the rest. */
  #makeFocusable(piece) {
    const { span } = pieces.get(piece);
    if (!span.origin) return;
    if (!span.first?.isConnected) span.first = piece;
    if (!this.#tabStop?.isConnected) this.#tabStop = piece;
    piece.tabIndex = piece === this.#tabStop ? 0 : -1;
  }
}

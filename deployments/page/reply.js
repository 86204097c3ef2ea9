// What a model sent back: its thinking, folded; its answer; and how it ended, if not well.

import { element } from "./dom.js";
import { Passage } from "./text.js";

export class Reply {
  #root;
  #thinking = null;
  #note = element("p", { class: "note" });
  #error = element("p", { class: "error", role: "alert" });

  constructor(root) {
    this.#root = root;
    this.answer = new Passage(element("div", { class: "text" }));
    root.append(this.answer.root, this.#note, this.#error);
  }

  begin() {
    this.#note.textContent = "Waiting for the first token…";
  }

  think(text) {
    if (!this.#thinking) {
      this.#thinking = element("div", { class: "text" });
      this.#root.prepend(element("details", {}, element("summary", {}, "Thinking"), this.#thinking));
    }
    this.#note.replaceChildren();
    this.#thinking.append(text);
  }

  write(spans) {
    this.#note.replaceChildren();
    this.answer.append(spans);
  }

  end(run) {
    this.#note.replaceChildren();
    this.#error.textContent = run.error;
    if (run.state === "stopped") this.#note.textContent = "Stopped.";
    else if (run.finishReason === "length") this.#note.textContent = "The answer ran out of room.";
    else if (run.state === "done" && !run.text) this.#note.textContent = "The answer is empty.";
  }
}

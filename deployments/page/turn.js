// One exchange: a message, its answer, and how the answer was written.

import { Comparison } from "./compare.js";
import { fromTemplate } from "./dom.js";
import { drawFigures, drawSources, seconds } from "./figures.js";
import { drawGraph } from "./graph.js";
import { Reply } from "./reply.js";
import { Run } from "./run.js";
import { traceCopies } from "./source.js";
import { Passage } from "./text.js";

const LONG = 300; // characters of a prompt that is better beside its answer than above it

export class Turn {
  root = fromTemplate("turn");
  compareButton = this.#part(".compare");
  #prompt = new Passage(this.#part(".prompt .text"), true);
  #reply = new Reply(this.#part(".reply"));
  #passages;
  #messages;
  #model;

  /** `earlier` are the passages of the chat so far, the user's and the model's in turn. */
  constructor(earlier, text, model) {
    this.#prompt.append([{ text }]);
    this.#passages = [...earlier, this.#prompt];
    this.#messages = this.#passages.map(({ value }, at) => ({ role: at % 2 ? "assistant" : "user", content: value }));
    this.#model = model;
    this.root.classList.toggle("long", text.length > LONG);
    traceCopies(this.#reply.answer, this.#passages);
  }

  /** What it adds to the chat. A message that got no answer is not sent again. */
  get said() {
    return this.#reply.answer.value ? [this.#prompt, this.#reply.answer] : [];
  }

  /** Like `compare`, it resolves to a line for screen readers. */
  async answer(salt, signal) {
    const run = new Run(this.#messages, this.#model, salt);
    const draw = () => {
      drawFigures(this.#part(".figures"), run);
      drawSources(this.#part(".sources"), this.#reply.answer);
      drawGraph(this.#part(".graph"), run);
    };
    draw();
    await run.start(signal, this.#reply, draw);
    this.#part("aside").hidden = !run.tokens;
    this.#part(".error").scrollIntoView({ block: "nearest" });
    return run.state === "done" ? `Answered in ${seconds(run.seconds)}: ${run.text}` : `The answer ${run.state}.`;
  }

  compare(signal) {
    const comparison = new Comparison(this.#messages, this.#passages, this.#model);
    this.#part(".comparison")?.remove();
    this.root.append(comparison.root);
    comparison.root.focus({ preventScroll: true });
    comparison.root.scrollIntoView({ block: "nearest" });
    return comparison.start(signal);
  }

  #part(selector) {
    return this.root.querySelector(selector);
  }
}

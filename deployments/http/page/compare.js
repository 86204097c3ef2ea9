// Skelter against plain decoding. They run in turn, as they would slow each other, and share no cache with any run.

import { freshSalt } from "./client.js";
import { fromTemplate, stretch } from "./dom.js";
import { drawFigures, seconds } from "./figures.js";
import { Follower } from "./follow.js";
import { Reply } from "./reply.js";
import { Run } from "./run.js";
import { traceCopies } from "./source.js";

export class Comparison {
  root = fromTemplate("comparison");
  #lanes;

  constructor(messages, passages, model) {
    this.#lanes = [
      this.#lane("Skelter", new Run(messages, model, freshSalt()), passages),
      this.#lane("Plain decoding", new Run(messages, "large", freshSalt(), "off"), passages),
    ];
    this.#draw();
  }

  get saved() {
    return this.#lanes.map(({ run }) => run.saved);
  }

  restore(saved) {
    this.#lanes.forEach(({ run, reply }, at) => run.restore(saved[at], reply));
    this.#draw();
    this.#conclude();
  }

  /** Resolves to the verdict. */
  async start(signal) {
    for (const { run, reply, box } of this.#lanes) {
      const follower = new Follower(box, reply.root, () => box.getBoundingClientRect().bottom);
      await run.start(signal, reply, () => this.#draw());
      follower.end();
      if (run.state !== "done") break;
      if (follower.following) box.scrollTop = 0;
    }
    return this.#conclude();
  }

  #conclude() {
    const [own, plain] = this.#lanes.map((lane) => lane.run);
    const [headline, note] = verdict(own, plain);
    this.root.classList.toggle("by-time", own.text !== plain.text);
    this.root.querySelector(".verdict").textContent = headline;
    this.root.querySelector(".note").prepend(note, " ");
    return `${headline}. ${note}`;
  }

  #lane(name, run, passages) {
    const root = this.root.querySelector(".lanes").appendChild(fromTemplate("lane"));
    const box = root.querySelector(".box");
    const reply = new Reply(root.querySelector(".reply"));
    root.querySelector("h4").textContent = box.ariaLabel = name;
    traceCopies(reply.answer, passages);
    return { run, root, box, reply };
  }

  #draw() {
    const longest = Math.max(...this.#lanes.map(({ run }) => run.seconds)) || 1;
    for (const { run, root } of this.#lanes) {
      const first = (run.firstToken ?? run.seconds) / longest;
      stretch(root.querySelector(".reading"), 0, first);
      stretch(root.querySelector(".writing"), first, run.seconds / longest);
      drawFigures(root.querySelector(".figures"), run);
    }
  }
}

/** The headline and a note. Tokens a second are comparable only for the same text: else it is the wait that counts. */
function verdict(own, plain) {
  if (plain.state !== "done") return ["The comparison did not finish", ""];
  if (!own.tokens || !plain.tokens) return ["There is no text to compare", ""];
  const times = `${seconds(own.seconds)} against ${seconds(plain.seconds)}`;
  if (own.text === plain.text) {
    const headline = `${(own.speed / plain.speed).toFixed(1)}× the tokens a second of plain decoding`;
    return [headline, `The same text, word for word, in ${times}.`];
  }
  const cutOff = [own, plain].some((run) => run.finishReason === "length");
  const waited = `${cutOff ? "The last token" : "The whole answer"} in ${times}`;
  const lengths = `${own.tokens} tokens against ${plain.tokens}`;
  return [`${waited}: ${pace(own, plain)} plain decoding`, `${difference(own)}: ${lengths}.`];
}

function pace(own, plain) {
  if (seconds(own.seconds) === seconds(plain.seconds)) return "as fast as";
  return own.seconds < plain.seconds ? "faster than" : "slower than";
}

function difference({ trace }) {
  if (trace.route === "graph") return "A split answer is a different text";
  if (trace.nodes.some((node) => node.model === "small")) return "The small model wrote it, so it is a different text";
  return "The texts differ";
}

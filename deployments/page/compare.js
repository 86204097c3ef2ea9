// Skelter against plain decoding. They run in turn, as they would slow each other, and share no cache with any run.

import { freshSalt } from "./client.js";
import { fromTemplate, stretch } from "./dom.js";
import { drawFigures, seconds } from "./figures.js";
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

  /** Resolves to the verdict. */
  async start(signal) {
    for (const { run, reply, box } of this.#lanes) {
      await run.start(signal, reply, () => {
        this.#draw();
        box.scrollTop = box.scrollHeight;
      });
      if (run.state !== "done") break;
      box.scrollTop = 0;
    }
    const [headline, note] = verdict(...this.#lanes.map((lane) => lane.run));
    this.root.querySelector(".verdict").textContent = headline;
    this.root.querySelector(".note").prepend(note, " ");
    return `${headline}. ${note}`;
  }

  #lane(name, run, passages) {
    const root = this.root.querySelector(".lanes").appendChild(fromTemplate("lane"));
    const box = root.querySelector(".reply");
    const reply = new Reply(box);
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

function verdict(own, plain) {
  if (plain.state !== "done") return ["The comparison did not finish", ""];
  if (!own.tokens || !plain.tokens) return ["There is no text to compare", ""];
  const headline = `${(own.speed / plain.speed).toFixed(1)}× the tokens a second of plain decoding`;
  const times = `${seconds(own.seconds)} against ${seconds(plain.seconds)}`;
  if (own.text === plain.text) return [headline, `The same text, word for word, in ${times}.`];
  const lengths = `${own.tokens} tokens against ${plain.tokens}, in ${times}.`;
  if (own.trace.route === "graph") {
    return [headline, `A split answer is a different text, and often a weaker one: ${lengths}`];
  }
  if (own.trace.nodes.some((node) => node.model === "small")) {
    return [headline, `The small model wrote it, so it is a different text: ${lengths}`];
  }
  return [headline, `The texts differ: ${lengths}`];
}

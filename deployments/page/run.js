// One streamed request, and its timing as the browser sees it.

import { chunks } from "./client.js";

const REDRAW_MS = 200; // the browser may share its cores with the model

const clock = () => performance.now() / 1000;

export class Run {
  state = "waiting"; // then "running", and at last "done", "stopped" or "failed"
  text = "";
  trace = { nodes: [], now: 0 };
  seconds = 0;
  firstToken = null;
  finishReason = null;
  error = "";
  #request;
  #usage = null;
  #sent = 0;
  #traced = 0;

  /** Every run is greedy, so that two of them can be compared word for word. */
  constructor(messages, model, salt, speculation = "auto") {
    const streaming = { stream: true, stream_options: { include_usage: true } };
    const skelter = { live: true, speculation };
    this.#request = { messages, model, temperature: 0, cache_salt: salt, skelter, ...streaming };
  }

  get tokens() {
    return this.#usage?.completion_tokens ?? this.total("tokens");
  }

  /** Tokens a second, with the time to read the prompt counted in. */
  get speed() {
    return this.tokens / this.seconds;
  }

  /** The server's clock, carried on between chunks. */
  get now() {
    return this.trace.now + this.seconds - this.#traced;
  }

  total(key) {
    return this.trace.nodes.reduce((sum, node) => sum + node[key], 0);
  }

  /** Feeds `reply`, and calls `redraw` now and then. It never rejects: see `state` and `error`. */
  async start(signal, reply, redraw) {
    const tick = () => {
      this.seconds = clock() - this.#sent;
      redraw();
    };
    const timer = setInterval(tick, REDRAW_MS);
    this.state = "running";
    reply.begin();
    try {
      for await (const chunk of chunks(this.#request, signal, () => (this.#sent = clock()))) this.#take(chunk, reply);
      this.state = "done";
    } catch (error) {
      this.state = signal.aborted ? "stopped" : "failed";
      this.error = signal.aborted ? "" : error.message;
    }
    clearInterval(timer);
    tick();
    reply.end(this);
  }

  #take({ choices: [choice], usage, skelter }, reply) {
    const { content, reasoning_content: thought } = choice?.delta ?? {};
    this.seconds = this.#traced = clock() - this.#sent;
    this.trace = skelter;
    this.#usage = usage ?? this.#usage;
    this.finishReason = choice?.finish_reason ?? this.finishReason;
    if (content || thought) this.firstToken ??= this.seconds;
    if (thought) reply.think(thought);
    if (content) {
      this.text += content;
      reply.write(skelter.spans);
    }
  }
}

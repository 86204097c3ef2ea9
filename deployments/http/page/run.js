// One streamed request, and its timing as the browser sees it.

import { chunks } from "./client.js";
import { ending } from "./ending.js";

const REDRAW_MS = 200; // the browser may share its cores with the model

const clock = () => performance.now() / 1000;

/** A large graph's chunks have only the nodes that are running or have just ended. */
const merged = (known, changed) => [...new Map([...known, ...changed].map((node) => [node.id, node])).values()];

// A browser may break off the page's requests before it unloads the page, which is no fault of the server's.
let leaving = false;
addEventListener("beforeunload", () => (leaving = true));

export class Run {
  state = "waiting"; // then "running", and at last "done", "stopped", "failed" or, by a reload, "interrupted"
  text = "";
  spans = [];
  thought = "";
  trace = { nodes: [], now: 0 };
  seconds = 0;
  firstToken = null;
  finishReason = null;
  error = "";
  tooLong = false; // whether the error is that the request does not fit
  #request;
  #counted = null; // the tokens in the server's usage
  #sent = 0;
  #traced = 0;

  /** Every run is greedy, so that two of them can be compared word for word. */
  constructor(messages, model, salt, speculation = "auto") {
    const streaming = { stream: true, stream_options: { include_usage: true } };
    const skelter = { live: true, speculation };
    this.#request = { messages, model, temperature: 0, cache_salt: salt, skelter, ...streaming };
  }

  get tokens() {
    return this.#counted ?? this.total("tokens");
  }

  /** Tokens a second, with the time to read the prompt counted in. */
  get speed() {
    return this.tokens / this.seconds;
  }

  /** The server's clock, carried on between chunks. */
  get now() {
    return this.trace.now + this.seconds - this.#traced;
  }

  get ending() {
    return ending(this, this.#request.messages.length === 1);
  }

  get saved() {
    const { state, spans, thought, tokens, seconds, firstToken, finishReason, error, tooLong } = this;
    const { route, reason } = this.trace;
    const nodes = this.trace.nodes.map(({ text, ...node }) => node); // the spans have the text
    const trace = { route, reason, nodes, now: this.now };
    return { state, spans, thought, trace, tokens, seconds, firstToken, finishReason, error, tooLong };
  }

  /** Takes up what `saved` gave, and feeds it to `reply`. */
  restore({ state, spans, thought, trace, tokens, seconds, firstToken, finishReason, error, tooLong }, reply) {
    if (state === "waiting") return;
    Object.assign(this, { trace, seconds, firstToken: firstToken ?? null, finishReason, error, tooLong });
    this.state = state === "running" ? "interrupted" : state;
    [this.#counted, this.#traced] = [tokens, seconds];
    this.#add(thought, spans, reply);
    reply.end(this.ending);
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
    leaving = false;
    reply.begin();
    try {
      for await (const chunk of chunks(this.#request, signal, () => (this.#sent = clock()))) this.#take(chunk, reply);
      this.state = "done";
    } catch (error) {
      this.state = signal.aborted ? "stopped" : leaving ? "interrupted" : "failed";
      this.error = this.state === "failed" ? error.message : "";
      this.tooLong = Boolean(error.tooLong);
    }
    clearInterval(timer);
    tick();
    reply.end(this.ending);
  }

  #take({ choices: [choice], usage, skelter }, reply) {
    const { content, reasoning_content: thought } = choice?.delta ?? {};
    this.seconds = this.#traced = clock() - this.#sent;
    this.trace = skelter.total_nodes ? { ...skelter, nodes: merged(this.trace.nodes, skelter.nodes) } : skelter;
    this.#counted = usage?.completion_tokens ?? this.#counted;
    this.finishReason = choice?.finish_reason ?? this.finishReason;
    if (content || thought) this.firstToken ??= this.seconds;
    this.#add(thought, content ? skelter.spans : [], reply);
  }

  #add(thought, spans, reply) {
    if (thought) {
      this.thought += thought;
      reply.think(thought);
    }
    for (const span of spans) {
      this.text += span.text;
      this.spans.push(span);
    }
    if (spans.length) reply.write(spans);
  }
}

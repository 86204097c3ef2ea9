// The page's entrance: the controls, and the chat that they drive.

import { freshSalt, models } from "./client.js";
import { byId, element } from "./dom.js";
import { EXAMPLES } from "./examples.js";
import { hideSource } from "./source.js";
import { Turn } from "./turn.js";

const MODELS = { auto: "Skelter decides", graph: "always split", large: "never split", small: "the small model" };

const message = byId("message");

let turns = [];
let salt = freshSalt(); // one for a chat, so that a turn reuses the chat's earlier ones and nothing else
let running = null;
let listed = false;

/** One thing runs at a time, or its figures would mean nothing. */
async function alone(work) {
  const own = (running = new AbortController());
  setBusy(true);
  byId("news").textContent = "Answering.";
  const news = await work(own.signal);
  if (running !== own) return; // a new chat has begun
  running = null;
  setBusy(false);
  byId("news").textContent = news;
}

function setBusy(busy) {
  const [shown, hidden] = (busy ? ["stop", "send"] : ["send", "stop"]).map(byId);
  shown.hidden = false;
  if (document.activeElement === hidden) shown.focus();
  hidden.hidden = true;
  for (const turn of turns) turn.compareButton.disabled = busy;
}

async function send(text) {
  const turn = new Turn(turns.flatMap((each) => each.said), text, byId("model").value);
  turns.push(turn);
  turn.compareButton.addEventListener("click", () => alone((signal) => turn.compare(signal)));
  byId("welcome").hidden = true;
  byId("turns").append(turn.root);
  turn.root.scrollIntoView();
  await alone((signal) => turn.answer(salt, signal));
  if (!turn.said.length && turns.includes(turn)) message.value ||= text;
  if (!listed && turn.said.length) listModels();
}

function newChat() {
  running?.abort();
  [turns, salt, running] = [[], freshSalt(), null];
  setBusy(false);
  hideSource();
  byId("turns").replaceChildren();
  byId("news").textContent = "";
  byId("welcome").hidden = false;
  message.focus();
}

async function listModels() {
  try {
    const offered = await models();
    const names = Object.keys(MODELS).filter((name) => offered.includes(name));
    byId("model").replaceChildren(...names.map((name) => new Option(`${name}: ${MODELS[name]}`, name)));
    byId("trouble").textContent = "";
    listed = true;
  } catch (error) {
    byId("trouble").textContent = error.message;
  }
}

for (const { name, shows, prompt } of EXAMPLES) {
  const button = element("button", { type: "button" }, element("b", {}, name), element("span", {}, shows));
  button.addEventListener("click", () => {
    send(prompt);
    turns.at(-1).root.focus({ preventScroll: true });
  });
  byId("examples").append(button);
}

byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  const text = message.value;
  if (running || !text.trim()) return;
  message.value = "";
  send(text);
});
message.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  message.form.requestSubmit();
});
document.addEventListener("keydown", ({ key }) => {
  if (key !== "Escape" || byId("key").open) return;
  running?.abort();
  hideSource();
});
byId("stop").addEventListener("click", () => running?.abort());
byId("new").addEventListener("click", newChat);

listModels();

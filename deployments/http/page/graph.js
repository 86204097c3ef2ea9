// The trace: the graph, and a timeline that says why each node went to its model.

import { element, shape, stretch } from "./dom.js";
import { seconds } from "./figures.js";

const WIDTH = 380;
const LEVEL = 62; // from one row of nodes to the next
const RADIUS = 13;
const MOST_DRAWN = 15; // nodes. More would not fit side by side, so they get only the timeline

export function drawGraph(root, run) {
  const { route, reason, nodes } = run.trace;
  if (!nodes.length) return;
  const many = nodes.length > 1;
  const live = run.state === "running";
  root.replaceChildren(
    element("h3", {}, route === "graph" ? "Split into a graph" : "Answered directly"),
    element("p", { class: "note" }, reason ? `${reason[0].toUpperCase()}${reason.slice(1)}.` : ""),
    ...(many && nodes.length <= MOST_DRAWN ? [diagram(nodes)] : []),
    ...(many ? [key()] : []),
    timeline(nodes, run.now, live),
  );
}

/** A node has a reason once it has been given to a model. */
const look = (node, many) =>
  [node.reason ? node.model : "unplaced", node.end === null && "unfinished", many && node.critical && "critical"]
    .filter(Boolean)
    .join(" ");

/** Each node goes one row under the lowest that it needs. The trace lists a node after those. */
function places(nodes) {
  const depth = new Map();
  for (const node of nodes) depth.set(node.id, Math.max(-1, ...node.needs.map((need) => depth.get(need))) + 1);
  const place = ({ id }) => {
    const row = [...depth.keys()].filter((other) => depth.get(other) === depth.get(id));
    const x = WIDTH / 2 + (row.indexOf(id) - (row.length - 1) / 2) * Math.min(64, WIDTH / row.length);
    return [id, { x, y: RADIUS + 5 + LEVEL * depth.get(id) }];
  };
  return new Map(nodes.map(place));
}

function diagram(nodes) {
  const at = places(nodes);
  const edges = nodes.flatMap((node) => {
    const needed = nodes.filter((other) => node.needs.includes(other.id));
    const unimplied = needed.filter((need) => !needed.some((other) => other.needs.includes(need.id)));
    return unimplied.map((need) => edge(at.get(need.id), at.get(node.id), need.critical && node.critical));
  });
  const height = Math.max(...[...at.values()].map(({ y }) => y)) + RADIUS + 5;
  const label = nodes.map((node) => `${node.id} needs ${node.needs.join(", ") || "nothing"}`).join("; ");
  const attributes = { viewBox: `0 0 ${WIDTH} ${height}`, role: "img", "aria-label": `The graph: ${label}` };
  return shape("svg", attributes, ...edges, ...nodes.map((node) => pill(node, at.get(node.id))));
}

function edge(from, to, critical) {
  const bend = to.y - LEVEL / 2;
  const d = `M${from.x} ${from.y + RADIUS}C${from.x} ${bend} ${to.x} ${bend} ${to.x} ${to.y - RADIUS}`;
  return shape("path", { d, class: critical ? "critical" : "" });
}

function pill(node, { x, y }) {
  const half = RADIUS + (node.id.length > 2 ? 3.5 * (node.id.length - 1) : 0); // two digits fit in a circle
  return shape(
    "g",
    { class: `node ${look(node, true)}`, transform: `translate(${x} ${y})` },
    shape("title", {}, node.title),
    shape("rect", { x: -half, y: -RADIUS, width: 2 * half, height: 2 * RADIUS, rx: RADIUS }),
    shape("text", {}, node.id),
  );
}

function key() {
  const names = { large: "large model", small: "small model", critical: "critical path" };
  const entry = ([kind, name]) => element("span", { class: kind }, element("i", {}), name);
  return element("p", { class: "key", "aria-hidden": true }, ...Object.entries(names).map(entry));
}

function when({ start, end }, live) {
  if (end !== null) return `${seconds(start)} to ${seconds(end)}`;
  return live ? `from ${seconds(start)}` : `from ${seconds(start)}, unfinished`;
}

function timeline(nodes, now, live) {
  const span = nodes.some((node) => node.end === null) ? now : Math.max(...nodes.map((node) => node.end));
  const row = (node) => {
    const [started, end] = [node.start !== null, node.end ?? now];
    const bar = started ? [stretch(element("i", {}), node.start / span, end / span)] : [];
    const title = /^\d+$/.test(node.id) ? `${node.id}. ${node.title}` : node.title;
    const why = node.reason ? [element("b", {}, node.model), `: ${node.reason}`] : [live ? "waiting" : "never started"];
    return element(
      "li",
      { class: look(node, nodes.length > 1) },
      element("span", { class: "title", title }, title),
      element("span", { class: "track" }, ...bar),
      element("span", { class: "note" }, ...why),
      element("span", { class: "when" }, started ? when(node, live) : ""),
      element("span", { class: "unseen" }, node.critical ? "On the critical path." : ""),
    );
  };
  const axis = element("p", { class: "axis", "aria-hidden": true }, element("span", {}, "0"), seconds(span));
  return element("div", { class: "timeline" }, axis, element("ol", { "aria-label": "Timeline" }, ...nodes.map(row)));
}

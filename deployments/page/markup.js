// The little Markdown that the page shows: code fences, headings, bold and inline code. It works a line at a time.

const FENCE = /^\s*(`{3,})([^`]*)$/;
const HEADING = /^#{2,6} +/; // a single # is more often a comment in unfenced code
const INLINE = /(?<![\w*])\*\*(?=[^\s*])[^*]+(?<=\S)\*\*(?![\w*])|(?<!`)`[^`]+`(?!`)/g;

/** The fence that is open after this line, given the one that was open before it. "" is none. */
export function fenceAfter(line, open) {
  const [, ticks, label] = line.match(FENCE) ?? [];
  if (!ticks) return open;
  if (!open) return ticks;
  return ticks.length >= open.length && !label.trim() ? "" : open;
}

/** The parts of a line of prose to show, as [start, end, tag]. The markers fall between them. */
export function styled(line) {
  const heading = line.match(HEADING)?.[0] ?? "";
  const plain = heading ? "strong" : "span";
  const parts = [];
  let at = heading.length;
  for (const { 0: found, index } of line.matchAll(INLINE)) {
    const [marker, tag] = found[0] === "*" ? [2, "strong"] : [1, "code"];
    parts.push([at, index, plain], [index + marker, index + found.length - marker, tag]);
    at = index + found.length;
  }
  return [...parts, [at, line.length, plain]];
}

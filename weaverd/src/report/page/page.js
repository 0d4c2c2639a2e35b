// @ts-check
// Shows the records. Everything from the data goes in as text, never as markup.
"use strict";

/**
 * @typedef {{position: string, name: ?string, file: ?string, line: ?number}} Frame
 * @typedef {{thread: number, kind: string, focus: number, actions: string[], frames: Frame[]}} Row
 * @typedef {{cause: ?string, facts: string[], message: ?string, commands: string[],
 *   threads: string[], output: string, rows: Row[], stacks: {caption: string, frames: Frame[]}[],
 *   excerpts: Object<string, Object<number, string>>}} Finding
 * @typedef {{lines: {position: string, text: string}[], both: boolean}} Conflict
 * @typedef {{name: string, verdict: string, summary: string, notes: string[], finding: ?Finding,
 *   gaps: string[], conflicts: Conflict[]}} Result
 */

const CONTEXT = 14;

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {Result[]} */
const results = JSON.parse(byId("data").textContent ?? "[]");

/** What each key does in the timeline on show. @type {Object<string, () => void>} */
let keys = {};

/** @param {string} tag @param {string} classes @param {...(Node|string)} children */
function element(tag, classes, ...children) {
  const node = document.createElement(tag);
  node.className = classes;
  node.append(...children);
  return node;
}

/** @param {string} classes @param {() => void} action @param {...(Node|string)} children */
function button(classes, action, ...children) {
  const node = element("button", classes, ...children);
  node.addEventListener("click", action);
  return node;
}

/** Marks one of several buttons. @param {Element[]} buttons @param {number} chosen */
function mark(buttons, chosen) {
  buttons.forEach((node, at) => node.setAttribute("aria-current", String(at === chosen)));
}

/** Scrolls a box, and not the page, to show a child. @param {HTMLElement} box @param {HTMLElement} child */
function centre(box, child) {
  box.scrollTop = child.offsetTop - (box.clientHeight - child.offsetHeight) / 2;
}

/** A sentence whose `quoted` parts are code. @param {string} classes @param {string} text */
function sentence(classes, text) {
  const parts = text.split("`").map((part, at) => (at % 2 ? element("code", "", part) : part));
  return element("p", classes, ...parts);
}

/** @param {Finding} finding @param {Frame | undefined} frame @param {number} offset */
function sourceLine(finding, frame, offset = 0) {
  return finding.excerpts[frame?.file ?? ""]?.[(frame?.line ?? 0) + offset];
}

/** @param {Frame} frame */
const frameTitle = (frame) => (frame.file && frame.name ? `${frame.position} in ${frame.name}` : frame.position);

/** Shows the source of a stack, and its frames to choose from.
 * @param {HTMLElement} pane @param {Finding} finding @param {Frame[]} frames */
function showStack(pane, finding, frames, chosen = 0) {
  const source = element("div", "source");
  const frame = frames[chosen];
  for (let offset = -CONTEXT; offset <= CONTEXT; offset++) {
    const text = sourceLine(finding, frame, offset);
    if (text === undefined) continue;
    const line = element("div", offset ? "code" : "code current", text);
    line.dataset.line = String((frame.line ?? 0) + offset);
    source.append(line);
  }
  if (!source.firstChild) source.append(element("p", "quiet", "No source for this step."));
  const choices = frames.map((each, at) =>
    button("frame", () => showStack(pane, finding, frames, at), frameTitle(each)));
  mark(choices, chosen);
  pane.replaceChildren(source, element("p", "place quiet", frame?.file ?? ""), ...choices);
  const current = source.querySelector(".current");
  if (current instanceof HTMLElement) centre(source, current);
}

/** The swimlanes with the source beside them. @param {HTMLElement} main @param {Finding} finding */
function showTimeline(main, finding) {
  const { rows } = finding;
  const threads = [...new Set(rows.map((row) => row.thread))].sort((a, b) => a - b);
  const lanes = element("div", "lanes");
  lanes.style.setProperty("--lanes", String(threads.length));
  /** @param {HTMLElement} node @param {number} thread @param {number} line */
  const place = (node, thread, line) => {
    const lane = threads.indexOf(thread);
    node.style.gridArea = `${line} / ${lane + 1}`;
    node.style.setProperty("--hue", `hsl(${205 + lane * 105} 55% 52%)`);
    return lanes.appendChild(node);
  };
  threads.forEach((thread) => place(element("div", "lane", finding.threads[thread]), thread, 1));
  const cards = rows.map((row, at) => {
    const card = button(`row ${row.kind}`, () => select(at));
    const frame = row.frames[row.focus];
    if (frame && !["preemption", "time", "gap"].includes(row.kind)) {
      card.append(element("span", "place quiet", frame.position));
      card.append(element("span", "code", sourceLine(finding, frame)?.trim() ?? ""));
    }
    card.append(element("span", "actions", row.actions.join(", ")));
    return place(card, row.thread, at + 2);
  });

  const timeline = element("div", "timeline", lanes);
  const pane = element("div", "pane");
  const counter = element("span", "counter");
  let selected = 0;
  /** @param {number} at */
  function select(at) {
    selected = Math.max(0, Math.min(rows.length - 1, at));
    mark(cards, selected);
    counter.textContent = `${selected + 1} of ${rows.length}`;
    centre(timeline, cards[selected]);
    timeline.scrollLeft = cards[selected].offsetLeft - (timeline.clientWidth - cards[selected].offsetWidth) / 2;
    showStack(pane, finding, rows[selected].frames, rows[selected].focus);
  }
  const decisive = rows.flatMap((row, at) => (row.kind === "decisive" ? [at] : []));
  const back = () => select(selected - 1);
  const forward = () => select(selected + 1);
  const cause = () => select(decisive.find((at) => at > selected) ?? decisive[0] ?? rows.length - 1);
  keys = { ArrowLeft: back, k: back, ArrowRight: forward, j: forward, d: cause };

  const hint = element("span", "quiet", "Keys: ← → or k j to step, d for the decisive steps");
  const controls = [button("", back, "Previous"), button("", forward, "Next"), button("", cause, "★ Decisive")];
  main.append(element("div", "controls", ...controls, counter, hint), element("div", "explorer", timeline, pane));
  select(decisive[0] ?? rows.length - 1);
}

/** @param {HTMLElement} main @param {Finding} finding */
function showFinding(main, finding) {
  if (finding.message) main.append(element("pre", "message", finding.message));
  if (finding.cause) main.append(sentence("cause", finding.cause));
  main.append(...finding.facts.map((fact) => sentence("", fact)));
  if (finding.rows.length) showTimeline(main, finding);
  for (const { caption, frames } of finding.stacks) {
    const lines = frames.map((frame) => `${frameTitle(frame)}    ${sourceLine(finding, frame)?.trim() ?? ""}`);
    main.append(element("h2", "", sentence("", caption)));
    if (lines.length) main.append(element("pre", "", lines.join("\n")));
  }
  if (finding.commands.length) main.append(element("h2", "", "Replay"));
  main.append(...finding.commands.map((command) => element("pre", "command", command)));
  if (finding.output) main.append(element("h2", "", "Output"), element("pre", "", finding.output));
}

/** What a pass covered, and what it did not. @param {HTMLElement} main @param {Result} result */
function showCoverage(main, { gaps, conflicts }) {
  if (gaps.length) main.append(element("h2", "", "Why it is not exhaustive"));
  main.append(...gaps.map((gap) => sentence("", gap)));
  for (const [title, both] of [["Lines that conflict, seen in one order only", false], ["Lines that conflict, run in both orders", true]]) {
    const listed = conflicts.filter((conflict) => conflict.both === both);
    if (listed.length) main.append(element("h2", "", String(title)));
    for (const { lines } of listed) {
      main.append(element("pre", "", lines.map((line) => `${line.position}    ${line.text}`).join("\n")));
    }
  }
}

/** @param {Result} result */
function verdict(result) {
  const tone = { pass: result.notes.length ? "note" : "good", skipped: "quiet" }[result.verdict];
  return element("span", tone ?? "bad", result.verdict.toUpperCase());
}

/** @param {number} at */
function showResult(at) {
  const result = results[at];
  const main = byId("record");
  keys = {};
  mark([...byId("tests").children], at);
  main.replaceChildren(element("h1", "", verdict(result), " ", result.name), element("p", "quiet", result.summary));
  main.append(...result.notes.map((note) => sentence("note", note)));
  if (result.finding) showFinding(main, result.finding);
  else showCoverage(main, result);
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.altKey || event.metaKey || !keys[event.key]) return;
  event.preventDefault();
  keys[event.key]();
});
byId("theme").addEventListener("click", () => {
  const { style } = document.documentElement;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
});

const failures = results.filter((result) => result.finding || result.verdict === "error");
byId("totals").textContent = `${failures.length} of ${results.length} failed`;
if (results.length > 1) {
  byId("tests").append(...results.map((result, at) => button("", () => showResult(at), verdict(result), " ", result.name)));
}
if (results.length) showResult(Math.max(0, results.indexOf(failures[0])));

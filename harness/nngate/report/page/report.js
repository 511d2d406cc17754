"use strict";
// A model's text is only ever appended as text, never parsed.
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const results = data.results.map(([row, column, status, verdict, ops, charged, details]) => ({
  row: data.rows[row], column, status, verdict, ops, charged, details: details || {},
}));
const PAGE = 200;
const GRAVEST_FIRST = [
  "crash", "mismatch", "timeout", "oom", "error", "slow", "lost", "invalid", "unsupported", "compiled", "pass",
];
const MARKS = { pass: ["✓", "good"], compiled: ["○", "quiet"], unsupported: ["–", "quiet"], lost: ["?", "doubt"], invalid: ["?", "doubt"] };
const GRADES = {
  supported: "pass", partial: "lost", unsupported: "unsupported", compiles: "compiled", "compiles in part": "compiled",
};
const markOf = (status) => MARKS[status] || ["✗", "bad"];
const unexpected = (result) => !["ok", "known"].includes(result.verdict);
const gravity = (result) => GRAVEST_FIRST.indexOf(result.status) - 100 * unexpected(result);
const titleOf = (result) => `${result.row} · ${data.columns[result.column]}`;

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter((child) => child !== undefined && child !== false));
  return element;
}

// Only a page of the items is laid out at a time, which keeps 30,000 results quick.
function paged(items, parent, draw, size = PAGE) {
  const more = make("button", { type: "button", className: "more" });
  let shown = 0;
  more.onclick = () => {
    parent.append(...items.slice(shown, shown + size).map((item, n) => draw(item, shown + n)));
    shown += size;
    more.hidden = shown >= items.length;
    more.textContent = `Show more (${items.length - shown} left)`;
  };
  more.onclick();
  return more;
}

function table(head, items, cellsOf = (item) => item) {
  const body = make("tbody");
  const more = paged(items, body, (item) =>
    make("tr", {}, cellsOf(item).map((cell, n) => make(n ? "td" : "th", {}, cell))));
  const top = make("thead", {}, make("tr", {}, head.map((name) => make("th", {}, name))));
  return make("div", {}, make("div", { className: "scroll" }, make("table", {}, top, body)), more);
}

function heat(rows) {
  const canvas = make("canvas", { width: rows[0].length, height: rows.length });
  const cell = Math.min(24, Math.max(4, Math.floor(240 / Math.max(canvas.width, canvas.height))));
  canvas.style.width = `${canvas.width * cell}px`;
  canvas.style.height = `${Math.max(14, canvas.height * cell)}px`;
  const pen = canvas.getContext("2d");
  rows.forEach((row, y) => [...row].forEach((level, x) => {
    pen.fillStyle = level === "n" ? "#000" : level === "0" ? "#fff" : `hsl(355 70% ${92 - 6 * level}%)`;
    pen.fillRect(x, y, 1, 1);
  }));
  return canvas;
}

function account(result) {
  const { lines = ["passed"], repro, evidence, tables = [], picture, logs = {} } = result.details;
  return [
    ...lines.map((line) => make("p", {}, line)),
    ...tables.map(([head, ...rows]) => table(head, rows)),
    picture && make("div", {},
      make("h4", {}, "Where the error lies"),
      make("p", { className: "quiet" }, `${picture.title}. White is right, darker is worse, and black is NaN or infinity.`),
      picture.maps.map(([caption, rows]) => make("figure", {}, heat(rows), make("figcaption", {}, caption)))),
    ...Object.entries(logs).flatMap(([name, text]) => [make("h4", {}, name), make("pre", {}, text)]),
    repro && make("div", {}, make("h4", {}, "To repeat it"), make("pre", { className: "command" }, repro)),
    evidence && make("p", { className: "quiet" }, `Evidence, beside this file: ${evidence}`),
  ].filter(Boolean);
}

function open(some) {
  const [only] = some;
  $("detail").replaceChildren(...(some.length === 1
    ? [make("h3", {}, `${only.verdict.toUpperCase()}  ${titleOf(only)}`), ...account(only)]
    : [list([...some].sort((a, b) => gravity(a) - gravity(b)))]));
  if (!$("detail").parentElement.open) $("detail").parentElement.showModal();
}

function list(some) {
  return table(["test", "result"], some, (result) => [titleOf(result), cell([result])]);
}

function cell(some, words, status) {
  if (!some.length) return "";
  const worst = some.reduce((a, b) => (gravity(b) < gravity(a) ? b : a));
  const count = (wanted) => some.filter((result) => result.status === wanted).length;
  const passes = (status || worst.status) === "compiled" ? count("compiled") : count("pass");
  const [mark, tone] = markOf(status || worst.status);
  const label = words || (unexpected(worst) ? `${worst.status}, ${worst.verdict}` : worst.status);
  const className = unexpected(worst) ? `${tone} unexpected` : tone;
  const share = some.length > 1 || words ? ` ${passes}/${some.length}` : "";
  return make("button", { type: "button", className, onclick: () => open(some) }, `${mark} ${label}${share}`);
}

// The results by each name that `namesOf` gives them, and then by column.
function grid(namesOf) {
  const rows = new Map();
  for (const result of results) {
    for (const name of namesOf(result)) {
      if (!rows.has(name)) rows.set(name, data.columns.map(() => []));
      rows.get(name)[result.column].push(result);
    }
  }
  const order = new Intl.Collator("en", { numeric: true }).compare;
  return [...rows].sort(([a], [b]) => order(a, b));
}

const heading = (column) => column.replace(" → ", " →\n").replace(/ (fp32|fp16|int8) /, "\n$1 ");
const grids = { cases: grid((result) => [result.row]), operators: grid((result) => result.charged.map((n) => data.ops[n])) };

function findings() {
  const holder = make("div");
  const more = paged(data.groups, holder, (numbers, position) => {
    const [first, ...others] = numbers.map((n) => results[n]);
    const also = others.length ? `, and ${others.length} more like it` : "";
    const line = make("summary", {},
      make("b", { className: first.verdict === "regression" ? "bad" : markOf(first.status)[1] }, first.verdict.toUpperCase()),
      `${first.status} in ${titleOf(first)}${also}`);
    const box = make("details", { open: position === 0 }, line);
    const fill = () => box.children.length > 1 || box.append(...account(first), others.length ? list(others) : "");
    box.ontoggle = fill;
    if (box.open) fill();
    return box;
  }, 20);
  const [head, ...totals] = data.totals;
  $("findings").append(data.groups.length ? holder : make("p", {}, "None."), more, head ? table(head, totals) : "");
  $("findings").append(...data.remarks.map((remark) => make("p", { className: "quiet" }, `Note: ${remark}`)));
}

function matrix() {
  const words = (id) => $(id).value.toLowerCase().split(/\s+/).filter(Boolean);
  const [sought, wanted, show] = [words("search"), words("across"), $("show").value];
  const shown = [...data.columns.keys()].filter((n) => wanted.every((w) => data.columns[n].toLowerCase().includes(w)));
  const fits = (result) => !show || [result.status, result.verdict].includes(show) ||
    (show === "failures" && !["pass", "compiled"].includes(result.status)) || (show === "unexpected" && unexpected(result));
  const byCase = $("down").value === "cases";
  const rows = grids[$("down").value].filter(([name, all]) => {
    const cells = shown.map((n) => all[n]).filter((some) => some.length);
    if (!cells.some((some) => some.some(fits))) return false;
    const kinds = () => new Set(cells.map((some) => some.map((result) => result.status).sort().join()));
    if ($("differing").checked && kinds().size < 2) return false;
    const ops = byCase && sought.length ? cells.flatMap(([result]) => result.ops.map((n) => data.ops[n])) : [];
    const text = [name, ...ops].join(" ").toLowerCase();
    return sought.every((word) => text.includes(word));
  });
  $("cells").replaceChildren(
    make("p", { id: "count" }, `${rows.length} of ${grids[$("down").value].length} rows`),
    table(["", ...shown.map((n) => heading(data.columns[n]))], rows, ([name, all]) => [name, ...shown.map((n) => cell(all[n]))]));
}

function boards() {
  const rank = ([, , split, , close]) => (split ? 0 : close === false ? 1 : 2);
  const pairs = [...data.pairs].sort((a, b) => rank(a) - rank(b));
  const split = pairs.filter((pair) => pair[2]).length;
  $("boards").append(
    make("p", {}, `${split} of ${pairs.length} pass in one and fail in the other.`),
    table(["test", "simulator", "board", "largest difference"], pairs, ([sim, board, , difference, close]) => [
      titleOf(results[board]), cell([results[sim]]), cell([results[board]]),
      difference === null ? "" : difference.toPrecision(3) + (close ? "" : ", beyond the tolerance"),
    ]));
}

function support() {
  $("support").append(table(["", ...data.columns.map(heading)], grids.operators, ([name, all]) => [
    name, ...all.map((some, n) => cell(some, data.support[name][n], GRADES[data.support[name][n]] || "error")),
  ]));
}

function bar(share, words, tone) {
  const filled = make("span");
  filled.style.width = `${Math.min(100, 100 * share)}%`;
  return make("div", { className: tone }, make("span", { className: "bar" }, filled), words);
}

function latency() {
  const slowest = {};
  for (const { model, ms } of data.latency) slowest[model] = Math.max(ms, slowest[model] || 0);
  const head = ["model", "toolchain", "result", "p50", "p90", "p99", "memory", "against its budget", "on the release\nabove"];
  $("latency").append(table(head, data.latency, (each) => [
    each.model, heading(each.subject), cell([results[each.result]]),
    bar(each.ms / slowest[each.model], each.figures[0] || `${each.ms.toPrecision(3)} ms`, ""), ...each.figures.slice(1),
    each.budget.map(([words, share]) => bar(share, share > 1 ? `✗ ${words}` : `✓ ${words}`, share > 1 ? "bad" : "good")),
    each.change,
  ]));
}

function resources() {
  const [head, ...rows] = data.resources;
  $("resources").append(table(head, rows));
}

const kinds = new Set(results.flatMap((result) => [result.status, result.verdict]));
$("show").append(...["unexpected", "failures", ...[...kinds].sort()].map((kind) => make("option", {}, kind)));
$("matrix").querySelector("form").oninput = matrix;
$("matrix").querySelector("form").onsubmit = (event) => event.preventDefault();
$("run").append(table(["", ""], data.run));
const sections = [
  [findings, true], [matrix, results.length], [boards, data.pairs.length],
  [support, grids.operators.length], [latency, data.latency.length], [resources, data.resources.length],
];
for (const [draw, wanted] of sections) {
  if (wanted) draw();
  else $(draw.name).remove();
}
document.querySelector("nav").append(...[...document.querySelectorAll("section")].map((section) =>
  make("a", { href: `#${section.id}` }, section.querySelector("h2").textContent)));

const results = data.results.map(([row, column, status, verdict, ops, charged, details], number) => ({
  number, row: data.rows[row], column, status, verdict, ops, charged, details: details || {},
}));
const GRAVEST_FIRST = [
  "crash", "mismatch", "timeout", "oom", "error", "slow", "lost", "invalid", "unsupported", "compiled", "pass",
];
const MARKS = { pass: ["✓", "good"], compiled: ["○", "quiet"], unsupported: ["–", "quiet"], lost: ["?", "doubt"], invalid: ["?", "doubt"] };
const GRADES = {
  supported: "pass", partial: "lost", unsupported: "unsupported", compiles: "compiled", "compiles in part": "compiled",
};
const FAILED = ["✗", "bad"];
const unexpected = (result) => !["ok", "known"].includes(result.verdict);
const failsGate = (result) => ["regression", "new", "flaky"].includes(result.verdict);
const failed = (result) => failsGate(result) || !["pass", "compiled"].includes(result.status);
const gravity = (result) => GRAVEST_FIRST.indexOf(result.status) - 100 * (unexpected(result) + failsGate(result));
const worstOf = (some) => some.reduce((a, b) => (gravity(b) < gravity(a) ? b : a));
const titleOf = (result) => `${result.row} · ${data.columns[result.column]}`;
const dialog = document.querySelector("dialog");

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

function links(folder, files) {
  const href = (name) => `./${`${folder}/${name}`.split("/").map(encodeURIComponent).join("/")}`;
  return make("div", {},
    make("h4", {}, "Evidence"),
    make("p", { className: "files" }, files.map((name) => make("a", { href: href(name) }, name))),
    make("p", { className: "quiet" }, `In ${folder}, beside this file.`));
}

function account(result) {
  const { lines = ["passed"], repro, evidence, files = [], tables = [], picture, logs = {} } = result.details;
  return [
    ...lines.map((line) => make("p", {}, line)),
    ...tables.map(([head, ...rows]) => table("Figures", head, rows)),
    picture && make("div", {},
      make("h4", {}, "Where the error lies"),
      make("p", { className: "quiet" }, `${picture.title}. White is right, darker is worse, and black is NaN or infinity.`),
      picture.maps.map(([caption, rows]) => make("figure", {}, heat(rows), make("figcaption", {}, caption)))),
    ...Object.entries(logs).flatMap(([name, text]) => [make("h4", {}, name), make("pre", { tabIndex: 0 }, text)]),
    repro && make("div", {}, make("h4", {}, "To repeat it"), make("pre", { className: "command" }, repro)),
    evidence && links(evidence, files),
  ].filter(Boolean);
}

function list(some) {
  return table("Tests", ["test", "result"], some, (result) => [titleOf(result), cell([result])]);
}

// `place` names a cell of several results in the URL. No cell looks better than its worst result.
function cell(some, place, words, status) {
  if (!some.length) return "";
  const worst = worstOf(some);
  const count = (wanted) => some.filter((result) => result.status === wanted && !failsGate(result)).length;
  const passes = (status || worst.status) === "compiled" ? count("compiled") : count("pass");
  const [mark, tone] = failsGate(worst) ? FAILED : MARKS[status || worst.status] || FAILED;
  const label = [words || worst.status, unexpected(worst) && worst.verdict].filter(Boolean).join(", ");
  const share = some.length > 1 || words ? ` ${passes}/${some.length}` : "";
  const onclick = () => go({ open: some.length === 1 ? worst.number : place });
  const className = unexpected(worst) ? `${tone} unexpected` : tone;
  return make("button", { type: "button", className, onclick, ariaHasPopup: "dialog" }, `${mark} ${label}${share}`);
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
  return rows;
}

// Rows with something unexpected come first, or they could be behind "Show more".
function inOrder(names, cellsOf) {
  const order = new Intl.Collator("en", { numeric: true }).compare;
  const ranks = new Map(names.map((name) => {
    const all = cellsOf(name).flat();
    return [name, all.some(failsGate) ? 0 : all.some(unexpected) ? 1 : 2];
  }));
  return names.sort((a, b) => ranks.get(a) - ranks.get(b) || order(a, b));
}

const heading = (column) => column.replace(" → ", " →\n").replace(/ (fp32|fp16|int8) /, "\n$1 ");
const isUnplaced = (result) => !result.charged.length && failed(result);
const grids = {
  cases: grid((result) => [result.row]),
  operators: grid((result) => (isUnplaced(result) ? [data.unplaced] : result.charged.map((n) => data.ops[n]))),
  // The failures that hold an operator, and are not charged to it.
  involved: grid((result) => (isUnplaced(result) && failsGate(result) ? result.ops.map((n) => data.ops[n]) : [])),
};
const cellsIn = (view, name) => grids[view].get(name) || data.columns.map(() => []);
const rowOf = (view, name) =>
  (view === "cases" ? cellsIn(view, name) : cellsIn(view, name).map((some, n) => [...some, ...cellsIn("involved", name)[n]]));
const orders = {
  cases: inOrder([...grids.cases.keys()], (name) => rowOf("cases", name)),
  operators: inOrder([...new Set([...grids.operators.keys(), ...grids.involved.keys()])], (name) => rowOf("operators", name)),
};

function operatorCell(name, n, words, status) {
  const shared = cellsIn("involved", name)[n];
  const also = shared.length > 0 && make("button", {
    type: "button",
    className: "bad unexpected",
    ariaHasPopup: "dialog",
    onclick: () => go({ open: `involved:${n}:${name}` }),
  }, `✗ in ${shared.length} failing with others`);
  return [cell(cellsIn("operators", name)[n], `operators:${n}:${name}`, words, status), also];
}

let moreCauses;

function findings() {
  const holder = make("div", { id: "causes" });
  moreCauses = paged(data.groups, holder, ([title, numbers], position) => {
    const [first, ...others] = numbers.map((n) => results[n]);
    const tone = failsGate(first) ? "bad" : (MARKS[first.status] || FAILED)[1];
    const also = others.length ? `, and ${others.length} more like it` : "";
    const line = make("summary", {},
      make("b", {}, title), " ", make("b", { className: tone }, first.verdict.toUpperCase()), " ",
      make("span", { className: "quiet" }, `in ${titleOf(first)}${also}`));
    const box = make("details", {}, line);
    box.fill = () => box.children.length > 1 || box.append(...account(first), others.length ? list(others) : "");
    box.ontoggle = box.fill;
    line.onclick = (event) => {
      event.preventDefault();
      const wanted = openCauses(stateNow()).filter((n) => n !== position).concat(box.open ? [] : [position]);
      go({ causes: wanted.join("-") || "none" });
    };
    return box;
  }, 20);
  const [head, ...totals] = data.totals;
  $("findings").append(data.groups.length ? holder : make("p", {}, "None."), moreCauses, head ? table("Totals", head, totals) : "");
  $("findings").append(...data.remarks.map((remark) => make("p", { className: "quiet" }, `Note: ${remark}`)));
}

function openCauses(state) {
  return (state.get("causes") || "0").split("-").map(Number).filter((n) => n < data.groups.length);
}

function matrix() {
  const [sought, wanted, show, view] = [wordsOf($("search")), wordsOf($("across")), $("show").value, $("down").value];
  const shown = [...data.columns.keys()].filter((n) => wanted.every((w) => data.columns[n].toLowerCase().includes(w)));
  const fits = (result) => !show || [result.status, result.verdict].includes(show) ||
    (show === "failures" && failed(result)) || (show === "unexpected" && unexpected(result));
  const inView = new Set();
  const rows = orders[view].filter((name) => {
    const all = rowOf(view, name);
    const cells = shown.map((n) => all[n]).filter((some) => some.length);
    if (!cells.some((some) => some.some(fits))) return false;
    const kinds = () => new Set(cells.map((some) => some.map((result) => result.status).sort().join()));
    if ($("differing").checked && kinds().size < 2) return false;
    const ops = view === "cases" && sought.length ? cells.flatMap(([result]) => result.ops.map((n) => data.ops[n])) : [];
    const text = [name, ...ops].join(" ").toLowerCase();
    if (!sought.every((word) => text.includes(word))) return false;
    for (const result of cells.flat()) inView.add(result);
    return true;
  });
  const hidden = results.filter((result) => unexpected(result) && !inView.has(result)).length;
  const draw = (name, n) => (view === "cases" ? cell(cellsIn(view, name)[n], `cases:${n}:${name}`) : operatorCell(name, n));
  $("count").textContent = `${rows.length} of ${orders[view].length} rows`;
  $("hidden").textContent = hidden ? `This view leaves out ${hidden} unexpected results.` : "";
  $("cells").replaceChildren(table("Compatibility matrix", [view, ...shown.map((n) => heading(data.columns[n]))], rows,
    (name) => [name, ...shown.map((n) => draw(name, n))]));
}

function boards() {
  const [tone, words] = data.agreement;
  $("boards").append(
    make("p", { className: `headline ${tone}` }, words),
    table("Simulator against board", ["test", "simulator", "board", "largest difference"], data.pairs, ([sim, board, difference, close]) => [
      titleOf(results[board]), cell([results[sim]]), cell([results[board]]),
      difference === null ? "" : difference.toPrecision(3) + (close ? "" : ", beyond the tolerance"),
    ]));
}

function support() {
  const gradeOf = (name, n) => data.support[name]?.[n];
  $("support").append(table("Operator support", ["operator", ...data.columns.map(heading)], orders.operators, (name) => [
    name, ...data.columns.map((_, n) => operatorCell(name, n, gradeOf(name, n), gradeOf(name, n) && (GRADES[gradeOf(name, n)] || "error"))),
  ]));
}

function bar(share, words, tone) {
  const filled = make("span");
  filled.style.width = `${Math.min(100, 100 * share)}%`;
  return make("div", { className: tone }, make("span", { className: "bar" }, filled), words);
}

function latency() {
  const slowest = new Map();
  for (const { model, ms } of data.latency) slowest.set(model, Math.max(ms, slowest.get(model) || 0));
  const head = ["model", "toolchain", "result", "p50", "p90", "p99", "memory", "against its budget", "on the release\nabove"];
  $("latency").append(missing((result) => result.row.startsWith("latency: "), data.latency.map((each) => each.result)),
    table("Latency", head, data.latency, (each) => [
      each.model, heading(each.subject), cell([results[each.result]]),
      bar(each.ms / slowest.get(each.model), each.figures[0] || `${each.ms.toPrecision(3)} ms`, ""), ...each.figures.slice(1),
      each.budget.map(([words, share]) => bar(share, share > 1 ? `✗ ${words}` : `✓ ${words}`, share > 1 ? "bad" : "good")),
      each.change,
    ]));
}

// The failures that belong in a section, and have no row on its first page.
function missing(belongs, numbers) {
  const listed = new Set(numbers.slice(0, PAGE));
  const some = results.filter((result) => belongs(result) && unexpected(result) && !listed.has(result.number));
  return some.length ? make("div", {}, make("p", { className: "bad" }, `${some.length} unexpected results are not in view below:`), list(some)) : "";
}

function resources() {
  const [head, ...rows] = data.resources;
  const failures = results.filter(failsGate).length;
  if (failures) $("resources").append(make("p", { className: "bad" }, `These are figures, not verdicts: ${failures} results fail the gate.`));
  $("resources").append(table("Resources", head, rows));
}

function showDetail(place) {
  const [, view, column, name] = /^(cases|operators|involved):(\d+):(.*)$/s.exec(place) || [];
  const some = (view ? cellsIn(view, name)[column] || [] : [place && results[place]]).filter((each) => each?.details);
  if (!some.length) return dialog.close();
  const [only] = some;
  const title = make("h3", { id: "detail-title" },
    some.length === 1 ? `${only.verdict.toUpperCase()}  ${titleOf(only)}` : `${name} · ${data.columns[column]}`);
  $("detail").replaceChildren(title, ...(some.length === 1 ? account(only) : [list(some.toSorted((a, b) => gravity(a) - gravity(b)))]));
  if (!dialog.open) dialog.showModal();
  return focusOn(title);
}

// Only what has changed is drawn again, so that the keyboard's focus stays where it is.
const FILTERS = ["search", "down", "show", "across", "differing"];
const drawn = {};

function show(state) {
  const filters = FILTERS.map((id) => state.get(id) || "");
  if ($("matrix") && drawn.filters !== (drawn.filters = JSON.stringify(filters))) {
    const [search, down, wanted, across, differing] = filters;
    setText($("search"), search);
    setText($("across"), across);
    $("down").value = down === "operators" ? down : "cases";
    $("show").value = wanted;
    if ($("show").selectedIndex < 0) $("show").value = "";
    $("differing").checked = Boolean(differing);
    matrix();
  }
  const opened = openCauses(state);
  while ($("causes") && $("causes").children.length <= Math.max(...opened)) moreCauses.extend();
  [...$("causes")?.children || []].forEach((box, position) => {
    box.open = opened.includes(position);
    if (box.open) box.fill();
  });
  if (drawn.open !== (drawn.open = state.get("open") || "")) showDetail(drawn.open);
}

const kinds = new Set(results.flatMap((result) => [result.status, result.verdict]));
$("show").append(...["unexpected", "failures", ...[...kinds].sort()].map((kind) => make("option", {}, kind)));
$("matrix").querySelector("form").oninput = ({ target }) => go(
  { [target.id]: target.type === "checkbox" ? target.checked && "1" : target.value },
  target.type === "search" && target.id);
dialog.onclose = () => dialog.open || go({ open: "" });
$("run").append(table("The run", ["fact", "value"], data.run));
if (!results.length) $("matrix").remove();
const sections = [
  [findings, true], [boards, data.pairs.length], [support, orders.operators.length],
  [latency, data.latency.length], [resources, data.resources.length],
];
for (const [draw, wanted] of sections) {
  if (wanted) draw();
  else $(draw.name).remove();
}
start(show);

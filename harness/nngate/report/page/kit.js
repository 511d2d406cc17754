"use strict";
// What report.html and history.html share. A model's text is only ever appended as text, never parsed.
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const PAGE = 200;
const wordsOf = (input) => input.value.toLowerCase().split(/\s+/).filter(Boolean);

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter((child) => child !== undefined && child !== false));
  return element;
}

// Setting the same text again would move the caret.
function setText(input, text) {
  if (input.value !== text) input.value = text;
}

function focusOn(element, options) {
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus(options);
}

// Only a page of the items is laid out at a time, which keeps 30,000 results quick.
function paged(items, parent, draw, size = PAGE) {
  const more = make("button", { type: "button", className: "more" });
  let shown = 0;
  more.extend = () => {
    const added = items.slice(shown, shown + size).map((item, n) => draw(item, shown + n));
    parent.append(...added);
    shown += size;
    more.hidden = shown >= items.length;
    more.textContent = `Show more (${items.length - shown} left)`;
    return added[0];
  };
  more.onclick = () => {
    const first = more.extend();
    focusOn(first.querySelector("button, summary") || first);
  };
  more.extend();
  return more;
}

function table(label, head, items, cellsOf = (item) => item) {
  const body = make("tbody");
  const more = paged(items, body, (item) =>
    make("tr", {}, cellsOf(item).map((cell, n) => (n ? make("td", {}, cell) : make("th", { scope: "row" }, cell)))));
  const top = make("thead", {}, make("tr", {}, head.map((name) => make("th", { scope: "col" }, name))));
  const box = make("div", { className: "scroll", tabIndex: 0, role: "region", ariaLabel: label }, make("table", {}, top, body));
  const end = make("span");
  const skip = body.querySelectorAll("button").length > 10 &&
    make("button", { type: "button", className: "skip", onclick: () => focusOn(more.hidden ? end : more) }, "Skip this table");
  return make("div", {}, skip, box, more, end);
}

// The view is in the URL after #, so that it can be sent on, and Back returns to the last one.
const stateNow = () => new URLSearchParams(location.hash.slice(1));
let showState;
let typingIn;

// The letters typed into one field are one step of the history.
function go(changes, field) {
  const state = stateNow();
  for (const [name, value] of Object.entries(changes)) {
    if (value === "" || value === false || value === undefined) state.delete(name);
    else state.set(name, value);
  }
  if (`${state}` === `${stateNow()}`) return;
  history[field && field === typingIn ? "replaceState" : "pushState"](null, "", `#${state}`);
  typingIn = field;
  showState(state);
}

function reveal(id) {
  const title = $(id)?.querySelector("h2");
  if (!title) return;
  title.scrollIntoView();
  focusOn(title, { preventScroll: true });
}

function start(show) {
  showState = show;
  for (const form of document.querySelectorAll("main form")) form.onsubmit = (event) => event.preventDefault();
  document.querySelector("nav").append(...[...document.querySelectorAll("section")].map(({ id }) =>
    make("a", {
      href: `#at=${id}`,
      onclick: (event) => {
        event.preventDefault();
        go({ at: id });
        reveal(id);
      },
    }, $(id).querySelector("h2").textContent)));
  onpopstate = () => {
    typingIn = undefined;
    show(stateNow());
  };
  // A link with a filter and no section leads to the filter.
  const state = stateNow();
  const filtered = [...document.querySelectorAll("main form [id]")].find(({ id }) => state.has(id));
  show(state);
  if (!document.querySelector("dialog[open]")) reveal(state.get("at") || filtered?.closest("section").id);
}

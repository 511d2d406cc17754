const TONES = { pass: "good", compiled: "good", unsupported: "quiet", lost: "doubt", invalid: "doubt", absent: "absent" };

function strip(stretches) {
  return make("span", { className: "strip" }, stretches.map(([first, status], n) => {
    const end = n + 1 < stretches.length ? stretches[n + 1][0] : data.runs.length;
    const part = make("span", { className: TONES[status] || "bad", title: `${status} from ${data.runs[first]}` });
    part.style.flex = end - first;
    return part;
  }));
}

function show(state) {
  setText($("search"), state.get("search") || "");
  const sought = wordsOf($("search"));
  const found = data.tests.filter(([name, setting]) => sought.every((word) => `${name} ${setting}`.toLowerCase().includes(word)));
  $("strips").replaceChildren(
    make("p", { id: "count", role: "status" }, `${found.length} of ${data.tests.length} tests`),
    table("Every test", ["case", "runs", "at last", "setting"], found, ([name, setting, stretches]) => {
      const [first, status] = stretches.findLast(([, each]) => each !== "absent");
      return [name, strip(stretches), `${status}, from ${data.runs[first]}`, setting];
    }));
}

$("search").oninput = () => go({ search: $("search").value }, "search");
start(show);

// Past runs, each with its timeline, and those that are scheduled.

const MOST_BARS = 300;
/** @type {{all: Run[], chosen: string | null, error: string}} */
const runList = { all: [], chosen: null, error: "" };
const fetchRuns = newestOnly();

function loadRuns() {
  /** @param {Partial<typeof runList>} change */
  const finish = (change) => {
    Object.assign(runList, change);
    showRuns();
  };
  fetchRuns("runs?limit=50", (all) => finish({ all, error: "" }), (error) => finish({ error }));
}

/** @param {Run} run */
function summaryOf(run) {
  if (run.is_refused) return "commit refused";
  const words = run.nodes.map((node) => lookOfReport(node)[0]).filter((look) => look !== "untouched");
  const parts = [...new Set(words)].map((look) => `${words.filter((other) => other === look).length} ${look}`);
  return parts.join(", ") || (run.ok ? "nothing to do" : "could not run");
}

/** @param {string} look @param {number} start @param {number} length both from 0 to 1 */
function bar(look, start, length) {
  const shape = el("span", { class: "bar", "data-look": look });
  Object.assign(shape.style, { left: `${start * 100}%`, width: `${length * 100}%` });
  return el("span", { class: "track" }, shape);
}

/** @param {Run} run */
function runOf(run) {
  const nodes = run.nodes.filter((node) => node.outcome !== "unchanged").sort((one, other) => one.started_ms - other.started_ms);
  const span = Math.max(1, run.elapsed_ms);
  const done = nodes.reduce((sum, node) => sum + node.elapsed_ms, 0);
  const [built, most] = [nodes.filter((node) => node.outcome === "built"), Math.max(1, done, run.avoided_ms)];
  const rows = count(built.reduce((sum, node) => sum + node.rows_written, 0), "row");
  const billed = run.bytes_billed === undefined ? "" : `, ${(run.bytes_billed / 2 ** 30).toFixed(2)} GiB billed`;
  const timeline = nodes.slice(0, MOST_BARS).map((node) => {
    const [look, words] = lookOfReport(node);
    return el(
      "li",
      {},
      button(node.name, () => reveal(node.id), { class: "link" }),
      badge(look, words),
      bar(look, node.started_ms / span, node.elapsed_ms / span),
      el("span", { class: "figure" }, duration(node.elapsed_ms)),
      node.error ? trouble(located(node.error)) : quiet(node.outcome === "built" ? `${node.reason}; ${count(node.rows_written, "row")}` : node.reason),
    );
  });
  return [
    el("h2", {}, `${run.trigger[0].toUpperCase()}${run.trigger.slice(1)} at `, moment(run.started_at)),
    run.commit && el("p", {}, el("code", {}, run.commit.id.slice(0, 7)), ` ${run.commit.subject}, by ${run.commit.author}`),
    run.request && el("p", {}, el("code", {}, run.request)),
    quiet(`${summaryOf(run)} in ${duration(run.elapsed_ms)}${billed}`),
    run.error && trouble(run.error),
    ...(run.errors ?? []).map((error) => trouble(located(error))),
    titled(
      "Work",
      el(
        "div",
        { class: "work" },
        el("b", {}, "Done"),
        bar("sliced", 0, done / most),
        `${duration(done)} on ${count(built.length, "node")}, ${rows}`,
        el("b", {}, "Avoided"),
        bar("untouched", 0, run.avoided_ms / most),
        `${duration(run.avoided_ms)}, with ${count(run.untouched, "node")} untouched`,
      ),
    ),
    nodes.length > 0 && titled("Timeline", el("ol", { class: "timeline" }, ...timeline), nodes.length > MOST_BARS && quiet(`And ${nodes.length - MOST_BARS} more.`)),
  ];
}

function scheduledRuns() {
  /** @type {Map<string, string[]>} */
  const names = new Map();
  for (const { next_run: time, name } of state.statuses.values()) {
    if (time) names.set(time, [...(names.get(time) ?? []), name]);
  }
  const next = [...names].sort().slice(0, 5).map(([time, all]) => {
    return el("div", { class: "due" }, moment(time), quiet(all.slice(0, 3).join(", ") + (all.length > 3 ? ` and ${all.length - 3} more` : "")));
  });
  return titled("Scheduled", ...next, !next.length && quiet("Nothing is scheduled."), next.length > 0 && state.status?.paused && quiet("These wait until you resume."));
}

function showRuns() {
  const chosen = runList.all.find((run) => run.started_at === runList.chosen) ?? runList.all[0];
  const entries = runList.all.map((run) => {
    const click = () => {
      runList.chosen = run.started_at;
      showRuns();
    };
    return el(
      "button",
      { class: "run", "aria-pressed": run === chosen, "data-key": run.started_at, click },
      badge(run.ok ? "built" : "failed", run.commit ? `${run.trigger} ${run.commit.id.slice(0, 7)}` : run.trigger),
      moment(run.started_at),
      el("span", { class: "quiet" }, summaryOf(run)),
      el("span", { class: "quiet" }, duration(run.elapsed_ms)),
    );
  });
  show(
    byId("runs"),
    el("div", { class: "list scrolls" }, scheduledRuns(), titled("Past runs", ...entries)),
    el("div", { class: "chosen scrolls" }, runList.error && trouble(runList.error), ...(chosen ? runOf(chosen) : [quiet("Nothing has run yet.")])),
  );
}

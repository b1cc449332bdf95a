// The panel for one node.

const panel = byId("panel");
/** @type {{tab: string, body: Child[], shown: string}} */
const nodePanel = { tab: "Overview", body: [], shown: "" };
const fetchTab = newestOnly();

/** @param {string | null} id */
function select(id) {
  if (id && startPanel.isOpen) return toggleAction(id);
  if (id !== state.selected) [nodePanel.body, partitionList.offset] = [[], 0];
  state.selected = id;
  paintGraph();
  loadNode();
  cards.get(id ?? "")?.scrollIntoView({ block: "nearest", inline: "nearest" });
}

/** @param {string} title @param {() => unknown} close @param {Child[]} children */
function showPanel(title, close, ...children) {
  panel.setAttribute("aria-label", title);
  panel.hidden = false;
  show(panel, el("div", { class: "title" }, el("h2", {}, title), button("×", close, { "aria-label": "Close", class: "close" })), ...children);
}

function closePanel() {
  const opener = startPanel.isOpen ? byId("start") : cards.get(state.selected ?? "");
  [startPanel.isOpen, state.plan] = [false, null];
  select(null);
  opener?.focus();
}

/** @param {NodeStatus} status */
function tabsOf(status) {
  return ["Overview", "SQL", "Rows", ...(status.partitions ? ["Partitions"] : [])];
}

function loadNode() {
  const [node, status] = [nodeOf(state.selected ?? ""), state.statuses.get(state.selected ?? "")];
  if (status && !tabsOf(status).includes(nodePanel.tab)) nodePanel.tab = "Overview";
  nodePanel.shown = JSON.stringify([status, state.status?.last_run?.started_at]);
  showNode();
  if (!node || !status) return;
  /** @type {Record<string, [string, (answer: any) => Child[]]>} */
  const tabs = {
    Overview: ["", (detail) => overview(node, status, detail)],
    SQL: ["", sqlOf],
    Rows: ["/rows", rowsOf],
    Partitions: [`/partitions?${partitionQuery()}`, (page) => partitionsOf(node, page)],
  };
  const [path, render] = tabs[nodePanel.tab];
  /** @param {Child[]} body */
  const finish = (body) => {
    nodePanel.body = body;
    showNode();
  };
  fetchTab(`nodes/${encodeURIComponent(node.id)}${path}`, (answer) => finish(render(answer)), (message) => finish([quiet(message)]));
}

function showNode() {
  if (startPanel.isOpen) return;
  const [node, status] = [nodeOf(state.selected ?? ""), state.statuses.get(state.selected ?? "")];
  panel.hidden = !node;
  if (!node) return;
  const focuses = ["Upstream", "Both", "Downstream"].map((label) => {
    const direction = label.toLowerCase();
    const isOn = state.focus?.focus === node.id && state.focus.direction === direction;
    return button(label, () => setFocus(isOn ? null : { focus: node.id, direction }), { "aria-pressed": isOn });
  });
  const tabs = (status ? tabsOf(status) : []).map((tab) => {
    const open = () => {
      Object.assign(nodePanel, { tab, body: [quiet("Loading…")] });
      loadNode();
    };
    return button(tab, open, { "aria-pressed": tab === nodePanel.tab });
  });
  panel.classList.toggle("wide", Boolean(status) && nodePanel.tab !== "Overview");
  showPanel(
    node.name,
    closePanel,
    el("div", { class: "row" }, badge(...lookOf(node)), ...(status ? [node.kind, ...node.tags.map((tag) => `#${tag}`)] : []).map((word) => el("span", { class: "chip" }, word))),
    el(
      "div",
      { class: "row spread" },
      el("div", { class: "joined", role: "group", "aria-label": "Focus the graph" }, ...focuses),
      status?.state === "building" ? button("Stop", () => command("stop", { model: node.id })) : status && button("Run…", () => openStart({ actions: [node.id] })),
    ),
    status?.problem && problemOf(status),
    status && el("nav", { class: "tabs", "aria-label": "About the node" }, ...tabs),
    el("div", { class: "body scrolls", tabindex: "0", "data-key": "body" }, ...(status ? nodePanel.body : [quiet("No model builds this. It is only read.")])),
  );
}

/** @param {NodeStatus} status */
function problemOf({ id, state: standing, problem, remedies }) {
  const needsFull = remedies.includes("full_refresh");
  const canRun = remedies.some((remedy) => ["apply", "run_once", "exceed_budget"].includes(remedy));
  return el(
    "div",
    { class: "problem", "data-look": standing === "stopped" ? "held" : standing },
    el("pre", {}, problem),
    remedies.includes("unprotect") && quiet("To rebuild it all, first remove `protected` from its file."),
    remedies.length > 0 &&
      el(
        "div",
        { class: "row" },
        (needsFull || canRun) && button(needsFull ? "Let through: rebuild it all…" : "Let through…", () => openStart({ actions: [id], full_refresh: needsFull })),
        remedies.includes("keep_history") && button("Apply to new rows only…", () => openStart({ actions: [id], keep_history: true })),
      ),
  );
}

/** @param {GraphNode} node @param {NodeStatus} status @param {Detail} detail */
function overview(node, status, detail) {
  /** @type {[string, Child][]} */
  const facts = [
    ["Last built", status.built_at ? moment(status.built_at) : "never"],
    ["Why", status.reason],
    ["Rows", node.kind !== "operation" && status.rows?.toLocaleString("en")],
    ["Next run", status.next_run && moment(status.next_run)],
    ["File", el("code", {}, detail.file)],
    ["Table", el("code", {}, detail.table)],
  ];
  const slices = detail.slices.map(({ input, keys, obstacle }) => {
    const how = obstacle ? badge("built", `whole, because of ${obstacle}`) : badge("sliced", `by ${keys.join(" or ")}`);
    return [el("code", {}, input), how];
  });
  const tests = detail.tests.map(({ name, passed, error }) => {
    const look = passed === null ? badge("waiting", `${name}: not run`) : badge(passed ? "built" : "failed", `${name}: ${passed ? "passed" : "failed"}`);
    return el("div", {}, look, error && trouble(error));
  });
  const columns = detail.columns.map((column) => [el("code", {}, column.name), el("code", { class: "quiet" }, column.type)]);
  return [
    detail.description && el("p", {}, detail.description),
    el("dl", {}, ...facts.flatMap(([name, value]) => (value ? [el("dt", {}, name), el("dd", {}, value)] : []))),
    slices.length > 0 && titled("Slices", table(["When this changes", "It is rebuilt"], slices)),
    tests.length > 0 && titled("Tests", ...tests),
    columns.length > 0 && titled("Columns", table(["Name", "Type"], columns)),
  ];
}

/** @param {Detail} detail */
function sqlOf({ change, file, sql }) {
  const near = change?.lines.filter((_, index, all) => all.slice(Math.max(0, index - 3), index + 4).some((line) => line[0] !== " "));
  const lines = near?.map((line) => el(line[0] === "+" ? "ins" : line[0] === "-" ? "del" : "span", {}, `${line[0]} ${line.slice(1)}`));
  return [
    change && titled(change.is_built ? "The last change that was built" : "Changed since the last build", quiet("In the SQL as the engine is given it."), el("pre", { class: "code" }, ...(lines ?? []))),
    titled(file, el("pre", { class: "code numbered" }, ...sql.trimEnd().split("\n").map((line) => el("span", {}, line)))),
  ];
}

/** @param {Rows} preview */
function rowsOf({ columns, rows }) {
  /** @param {string | null} value */
  const cell = (value) => (value === null ? el("i", { class: "quiet" }, "NULL") : el("code", { title: value.slice(0, 2000) }, value.slice(0, 200)));
  const shown = table(columns.map((column) => column.name), rows.map((row) => row.map(cell)));
  shown.className = "data";
  return [shown, quiet(rows.length ? `The first ${count(rows.length, "row")}` : "It has no rows.")];
}

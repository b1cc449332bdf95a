// The form that starts a run. Its plan shows on the graph until the user confirms.

const MOST_CHOICES = 60;
const MOST_STEPS = 200;
/** @type {{isOpen: boolean, wish: Wish, plan: Plan | null, error: string}} */
const startPanel = { isOpen: false, wish: {}, plan: null, error: "" };
const fetchPlan = newestOnly();
const actionFilter = el("input", { type: "search", placeholder: "Filter actions", "aria-label": "Filter actions", "data-key": "filter", input: showStart });

/** @param {Wish} wish */
function openStart(wish) {
  showView("lineage");
  [startPanel.isOpen, state.selected, actionFilter.value] = [true, null, ""];
  startPanel.wish = {};
  changeWish(wish);
  panel.focus();
}

/** With nothing chosen, it is a plain run, whatever the options say. */
function wishToSend() {
  const { wish } = startPanel;
  if (wish.all) return { all: true, full_refresh: wish.full_refresh };
  return wish.actions?.length || wish.tags?.length ? wish : {};
}

/** @param {Wish} change */
function changeWish(change) {
  Object.assign(startPanel, { wish: { ...startPanel.wish, ...change }, plan: null, error: "" });
  showStart();
  loadPlan();
}

function loadPlan() {
  /** @param {Plan | null} plan @param {string} error */
  const finish = (plan, error = "") => {
    if (!startPanel.isOpen) return;
    Object.assign(startPanel, { plan, error });
    state.plan = new Map(plan?.nodes.map((step) => [step.id, step]));
    paintGraph();
    showStart();
  };
  fetchPlan("plan", finish, (message) => finish(null, message), wishToSend());
}

/** @param {string[] | undefined} list @param {string} item */
function toggled(list = [], item = "") {
  return list.includes(item) ? list.filter((other) => other !== item) : [...list, item];
}

/** @param {string} id */
function toggleAction(id) {
  if (state.statuses.has(id)) changeWish({ actions: toggled(startPanel.wish.actions, id) });
}

/** @param {string} label @param {string} key @param {boolean | undefined} checked @param {() => void} change */
function checkbox(label, key, checked, change, disabled = false) {
  return el("label", {}, el("input", { type: "checkbox", "data-key": key, checked, disabled, change }), el("span", {}, label));
}

/** @param {Plan} plan */
function stepsOf({ nodes, untouched, commit }) {
  const isNew = commit && commit.id !== state.status?.commit?.id;
  const deploys = isNew ? `This deploys the commit ${commit.id.slice(0, 7)}, "${commit.subject}". ` : "";
  const cost = nodes.reduce((sum, step) => sum + (step.estimated_cost ?? 0), 0);
  const steps = nodes.slice(0, MOST_STEPS).map((step) => el("li", {}, el("b", {}, step.name), badge(...lookOfStep(step)), quiet(step.reason)));
  const runs = nodes.filter((step) => step.action === "build").length;
  const price = cost > 0 ? ` It costs up to $${cost.toFixed(2)}.` : "";
  const summary = nodes.length ? `Up to ${count(runs, "node")} will run, and ${untouched} stay untouched.${price}` : "Everything is up to date.";
  return [el("p", { role: "status" }, deploys + summary), el("ul", { class: "steps" }, ...steps), nodes.length > MOST_STEPS && quiet("The graph shows the rest.")];
}

function showStart() {
  const { wish, plan, error } = startPanel;
  const [isPlain, chosen] = [Object.keys(wishToSend()).length === 0, wish.actions ?? []];
  const tags = [...new Set(state.graph.nodes.flatMap((node) => node.tags))].sort();
  const runnable = nodesMatching(actionFilter.value).filter((node) => state.statuses.get(node.id)?.state !== "orphan" && state.statuses.has(node.id));
  const choices = runnable.filter((node, index) => index < MOST_CHOICES || chosen.includes(node.id));
  /** @param {string} label @param {"include_deps" | "include_dependents" | "full_refresh" | "keep_history"} name */
  const option = (label, name) => checkbox(label, name, wish[name] && !isPlain, () => changeWish({ [name]: !wish[name] }), isPlain);
  /** @param {string} legend @param {Child[]} children */
  const group = (legend, ...children) => el("fieldset", {}, el("legend", {}, legend), ...children);
  const confirm = () => {
    command("runs", { ...wishToSend(), confirm: plan?.id });
    closePanel();
  };
  panel.classList.remove("wide");
  showPanel(
    "Start a run",
    closePanel,
    el(
      "div",
      { class: "body scrolls" },
      quiet("With nothing chosen, only what is stale runs. Choose here, or on the graph."),
      checkbox("Every action", "all", wish.all, () => changeWish({ all: !wish.all })),
      !wish.all && tags.length > 0 &&
        group("Tags", el("div", { class: "row" }, ...tags.map((tag) => checkbox(tag, `tag ${tag}`, wish.tags?.includes(tag), () => changeWish({ tags: toggled(wish.tags, tag) }))))),
      !wish.all &&
        group(
          chosen.length ? `Actions: ${chosen.map((id) => nodeOf(id)?.name).join(", ")}` : "Actions",
          actionFilter,
          el(
            "div",
            { class: "choices scrolls" },
            ...choices.map(({ id, name }) => checkbox(name, `action ${id}`, chosen.includes(id), () => toggleAction(id))),
            runnable.length > choices.length && quiet(`Filter to find ${runnable.length - choices.length} more.`),
          ),
        ),
      group(
        "Options",
        !wish.all && option("Include dependencies", "include_deps"),
        !wish.all && option("Include dependents", "include_dependents"),
        "keep_history" in wish ? option("Apply the held change to new rows only", "keep_history") : option("Full refresh: rebuild incremental tables from nothing", "full_refresh"),
      ),
      titled("Plan", ...(plan ? stepsOf(plan) : [error ? trouble(error) : quiet("Planning…")])),
    ),
    el("div", { class: "row confirm" }, button("Cancel", closePanel), button("Run this plan", confirm, { class: "primary", disabled: !plan })),
  );
}

// The header, and the loop that follows the daemon.

/** @param {"lineage" | "runs"} name */
function showView(name) {
  for (const other of ["lineage", "runs"]) {
    byId(other).hidden = other !== name;
    byId(`show-${other}`).setAttribute("aria-pressed", String(other === name));
  }
  if (name !== "runs") return;
  closePanel();
  byId("show-runs").focus();
  loadRuns();
}

function showProblems() {
  const { status } = state;
  const errors = [...(status?.refused?.errors ?? []), ...(status?.errors ?? [])].map(located);
  const refused = status?.refused && `Commit ${status.refused.commit.id.slice(0, 7)} was refused. The one before it goes on serving.`;
  const all = [...new Set([state.outage, status?.error, status?.remote_error, refused, ...errors])].filter((text) => Boolean(text));
  const text = JSON.stringify([all, state.refusal]);
  // A screen reader says an alert again each time that it is replaced.
  if (byId("problems").dataset.text === text) return;
  byId("problems").dataset.text = text;
  const dismiss = () => {
    state.refusal = "";
    showProblems();
  };
  const refusal = state.refusal && el("div", { class: "row spread" }, badge("failed", state.refusal), button("Dismiss", dismiss));
  show(byId("problems"), refusal || null, ...all.map((problem) => el("div", {}, badge("failed", String(problem)))));
}

/** @param {Status} status @returns {[Look, string]} */
function activityOf({ waiting_for: blocker, progress, queued, paused, waiting_commit: commit, last_run: run }) {
  const waiting = queued.map(({ request }) => `; queued: ${request}`).join("");
  if (blocker) return ["waiting", `Waiting for ${blocker}`];
  if (progress) return ["building", `Running: ${progress.decided} of ${progress.total} done${waiting}`];
  if (paused) return ["held", commit ? `Paused; the commit ${commit.id.slice(0, 7)} waits` : "Paused"];
  if (!run) return ["waiting", "Starting"];
  return [run.ok ? "built" : "failed", `Last run: ${summaryOf(run)} in ${duration(run.elapsed_ms)}`];
}

/** @param {Status} status */
async function take(status) {
  const earlier = state.status;
  state.status = status;
  state.statuses = new Map(status.nodes.map((node) => [node.id, node]));
  state.reports = new Map((status.progress?.finished ?? status.last_run?.nodes)?.map((report) => [report.id, report]));
  const commit = status.commit && el("span", { class: "chip", title: status.commit.subject }, status.commit.id.slice(0, 7));
  show(byId("place"), el("span", { class: "chip", title: status.database }, status.environment), commit);
  const activity = badge(...activityOf(status));
  if (activity.textContent !== byId("activity").textContent) show(byId("activity"), activity);
  byId("stop").hidden = !status.progress && !status.queued.length;
  byId("pause").textContent = status.paused ? "Resume" : "Pause";
  if (status.graph === earlier?.graph) paintGraph();
  else await loadGraph();
  const hasRun = status.last_run?.started_at !== earlier?.last_run?.started_at;
  if (!byId("runs").hidden && hasRun) loadRuns();
  if (startPanel.isOpen && (hasRun || status.graph !== earlier?.graph || status.waiting_commit?.id !== earlier.waiting_commit?.id)) loadPlan();
  const selected = JSON.stringify([state.statuses.get(state.selected ?? ""), status.last_run?.started_at]);
  if (state.selected && selected !== nodePanel.shown) loadNode();
}

async function follow() {
  for (;;) {
    try {
      await take(await api(state.status && !state.outage ? `status?after=${state.status.version}` : "status"));
      state.outage = "";
    } catch (error) {
      state.outage = `The daemon does not answer, so this may be out of date: ${messageOf(error)}`;
    }
    showProblems();
    // A busy daemon is not asked more often than can be seen, and a large project less often.
    await new Promise((resume) => setTimeout(resume, state.outage ? 1000 : 50 + state.statuses.size / 4));
  }
}

byId("show-lineage").addEventListener("click", () => showView("lineage"));
byId("show-runs").addEventListener("click", () => showView("runs"));
byId("start").addEventListener("click", () => openStart({}));
byId("stop").addEventListener("click", () => command("stop"));
byId("pause").addEventListener("click", () => command(state.status?.paused ? "resume" : "pause"));
document.addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof HTMLInputElement && event.target.type === "search";
  if (event.key === "Escape" && !panel.hidden && !(isTyping && event.target.value)) closePanel();
  if (event.key === "/" && !isTyping) {
    event.preventDefault();
    showView("lineage");
    searchBox.focus();
  }
});
follow();

// What the page knows, and how it asks the daemon.

const state = {
  /** @type {Status | null} */ status: null,
  /** @type {Map<string, NodeStatus>} */ statuses: new Map(),
  /** What the current or last run did. @type {Map<string, NodeReport>} */ reports: new Map(),
  /** @type {Graph} */ graph: { nodes: [], edges: [] },
  /** @type {string | null} */ selected: null,
  /** @type {{focus: string, direction: string} | null} */ focus: null,
  /** The plan that the graph shows in place of the last run. @type {Map<string, Planned> | null} */ plan: null,
  /** Why the daemon cannot be reached, and why the user's last request failed. */ outage: "",
  refusal: "",
};

/** @param {string} path @param {object} [body] makes it a POST @param {AbortSignal} [signal] @returns {Promise<any>} */
async function api(path, body, signal) {
  const headers = { authorization: `Bearer ${new URLSearchParams(location.search).get("token")}` };
  const response = await fetch(`api/${path}`, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

/** @param {unknown} error */
function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/** Gives a function that makes requests, of which only the newest is answered. */
function newestOnly() {
  let last = new AbortController();
  /** @param {string} path @param {(answer: any) => void} done @param {(message: string) => void} failed @param {object} [body] */
  return async (path, done, failed, body) => {
    last.abort();
    const { signal } = (last = new AbortController());
    await api(path, body, signal).then(done, (error) => signal.aborted || failed(messageOf(error)));
  };
}

/** A request that changes something. Its result comes with the next status. @param {string} path @param {Wish | {model: string}} body */
async function command(path, body = {}) {
  state.refusal = await api(path, body).then(() => "", messageOf);
  showProblems();
}

/** @param {string} id */
function nodeOf(id) {
  return state.graph.nodes.find((node) => node.id === id);
}

/** @param {NodeReport} report @returns {[Look, string]} */
function lookOfReport(report) {
  if (report.error || report.outcome === "failed") return ["failed", "failed"];
  if (report.outcome === "held") return ["held", "held"];
  if (report.outcome === "skipped") return ["waiting", "waiting"];
  if (report.outcome === "unchanged") return ["untouched", "untouched"];
  const words = { full: "built", slice: "sliced", partitions: "partitions", incremental: "increment" }[report.scope ?? "full"];
  return [words === "built" ? "built" : "sliced", words];
}

/** @param {Planned} step @returns {[Look, string]} */
function lookOfStep(step) {
  if (step.action === "build") return ["planned", `${step.if_changed ? "may run" : "will run"}: ${step.scope}`];
  return step.action === "hold" ? ["held", "held"] : step.action === "fail" ? ["failed", "fails"] : ["waiting", "skipped"];
}

/** @param {GraphNode} node @returns {[Look, string]} */
function lookOf(node) {
  const [status, report, step] = [state.statuses.get(node.id), state.reports.get(node.id), state.plan?.get(node.id)];
  if (!status) return ["input", node.kind];
  if (state.plan) return step ? lookOfStep(step) : ["untouched", "untouched"];
  if (status.state === "building") return ["building", state.status?.progress?.running[node.id] || "building"];
  if (status.state === "failed" || status.state === "held") return [status.state, status.state];
  if (status.state === "stopped") return ["held", "stopped"];
  if (status.state === "disabled" || status.state === "orphan" || status.state === "pinned") return ["off", status.state];
  if (status.state === "stale" || status.state === "pending") return ["waiting", status.state];
  // A problem of the last run can end with nothing built, as when a file that errored is deleted.
  return report?.outcome === "built" && !report.error ? lookOfReport(report) : ["untouched", "untouched"];
}

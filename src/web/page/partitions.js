// A node's partitions, a page at a time.

const PARTITIONS_PER_PAGE = 50;
/** @type {{filter: PartitionFilter, offset: number}} */
const partitionList = { filter: "all", offset: 0 };

function partitionQuery() {
  return `offset=${partitionList.offset}&limit=${PARTITIONS_PER_PAGE}&${partitionList.filter}=true`;
}

/** @param {Partial<typeof partitionList>} change */
function turnTo(change) {
  Object.assign(partitionList, change);
  loadNode();
}

/** @param {GraphNode} node @param {PartitionPage} page */
function partitionsOf(node, page) {
  const { offset } = partitionList;
  // A retry can empty the page.
  if (offset > 0 && offset >= page.matching) turnTo({ offset: 0 });
  const filters = /** @type {PartitionFilter[]} */ (["all", "errored", "pending", "missing"]).map((filter) => {
    const label = `${filter[0].toUpperCase()}${filter.slice(1)} ${page[filter].toLocaleString("en")}`;
    return button(label, () => turnTo({ filter, offset: 0 }), { "aria-pressed": filter === partitionList.filter, "data-key": filter });
  });
  const rows = page.partitions.map(({ key, data, executed_on: executed, elapsed, error, missing }) => {
    const retry = () => command("runs", { actions: [node.id], partitions: [key] });
    const pairs = Object.entries(data).map(([name, value]) => `${name}=${JSON.stringify(value)}`).join(" ");
    const look = missing ? badge("off", "missing") : error ? badge("failed", "errored") : executed ? badge("built", "loaded") : badge("waiting", "pending");
    return [
      el("code", { title: key }, key.slice(0, 8)),
      el("div", {}, el("code", { title: JSON.stringify(data) }, String(data.path ?? data.uri ?? pairs)), error && trouble(error)),
      executed && moment(executed),
      elapsed,
      look,
      !missing && (error || !executed) && button("Retry", retry, { "data-key": key }),
    ];
  });
  const end = offset + rows.length;
  const list = table(["Key", "Data", "Executed on", "Elapsed", "State", ""], rows);
  list.className = "partitions";
  // A model that keeps no history loads what errored on any refresh.
  const retryAll = () => command("runs", { actions: [node.id], errored_partitions: node.kind === "incremental" });
  return [
    el(
      "div",
      { class: "row spread" },
      el("div", { class: "joined", role: "group", "aria-label": "Filter" }, ...filters),
      page.errored > 0 && button("Retry all that errored", retryAll),
    ),
    rows.length ? list : quiet(`No partition is ${partitionList.filter}.`),
    page.matching > PARTITIONS_PER_PAGE &&
      el(
        "div",
        { class: "row pages" },
        button("Previous", () => turnTo({ offset: offset - PARTITIONS_PER_PAGE }), { disabled: offset === 0 }),
        button("Next", () => turnTo({ offset: end }), { disabled: end >= page.matching }),
        button("Last", () => turnTo({ offset: page.matching - 1 - ((page.matching - 1) % PARTITIONS_PER_PAGE) }), { disabled: end >= page.matching }),
        quiet(`${(offset + 1).toLocaleString("en")} to ${end.toLocaleString("en")} of ${page.matching.toLocaleString("en")}`),
      ),
  ];
}

// Finds a node by its name or tag.

const MOST_MATCHES = 12;
const searchBox = /** @type {HTMLInputElement} */ (byId("search"));
/** @type {{matches: GraphNode[], active: number}} */
const search = { matches: [], active: 0 };

/** Those whose name starts with the text come first. @param {string} text */
function nodesMatching(text) {
  const wanted = text.trim().toLowerCase();
  /** @param {GraphNode} node */
  const rank = (node) => Number(!node.name.toLowerCase().startsWith(wanted)) * 1000 + node.name.length;
  const found = state.graph.nodes.filter((node) => [node.name, ...node.tags].some((word) => word.toLowerCase().includes(wanted)));
  return wanted ? found.sort((one, other) => rank(one) - rank(other)) : found;
}

/** @param {GraphNode[]} matches @param {number} active */
function showMatches(matches, active = 0) {
  Object.assign(search, { matches, active });
  const options = matches.map((node, index) => {
    /** @param {Event} event */
    const mousedown = (event) => (event.preventDefault(), choose(node));
    const attributes = { role: "option", id: `match-${index}`, "aria-selected": index === active, mousedown };
    return el("li", attributes, el("span", {}, node.name), badge(...lookOf(node)));
  });
  const isOpen = document.activeElement === searchBox && searchBox.value !== "";
  show(byId("matches"), ...options, !matches.length && el("li", { class: "quiet" }, "No node or tag has that name"));
  byId("matches").hidden = !isOpen;
  filled(searchBox, { "aria-expanded": isOpen, "aria-activedescendant": matches.length ? `match-${active}` : "" }, []);
}

/** @param {GraphNode} node */
function choose(node) {
  searchBox.value = "";
  reveal(node.id);
}

for (const name of ["input", "focus", "blur"]) {
  searchBox.addEventListener(name, () => showMatches(searchBox.value ? nodesMatching(searchBox.value).slice(0, MOST_MATCHES) : []));
}
searchBox.addEventListener("keydown", (event) => {
  const [{ matches, active }, step] = [search, { ArrowDown: 1, ArrowUp: -1 }[event.key]];
  if (!matches.length || (!step && event.key !== "Enter")) return;
  event.preventDefault();
  if (step) showMatches(matches, (active + step + matches.length) % matches.length);
  else choose(matches[active]);
});

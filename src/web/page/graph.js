// The lineage: nodes at the places that the daemon gives, with zoom, drag and arrow keys.

const [NODE_WIDTH, NODE_HEIGHT, COLUMN, ROW, MARGIN] = [200, 52, 246, 70, 24];
const [viewport, canvas] = [byId("viewport"), byId("canvas")];
/** @type {Map<string, HTMLButtonElement>} */
const cards = new Map();
/** @type {{from: string, to: string, path: Element}[]} */
let lines = [];
const view = { width: 0, height: 0, zoom: 1, isFitted: true };
const fetchGraph = newestOnly();

/** The middle of a place's left side. @param {Place} place */
function pointOf([column, row]) {
  return { x: MARGIN + column * COLUMN, y: MARGIN + row * ROW + NODE_HEIGHT / 2 };
}

/** @param {Place[]} places */
function pathThrough(places) {
  const points = places.map(pointOf);
  const legs = points.slice(1).map(({ x, y }, index) => {
    const [start, bend] = [points[index], (COLUMN - NODE_WIDTH) / 2];
    const passes = index < points.length - 2 ? `h${NODE_WIDTH}` : "m-5 -3.5l5 3.5l-5 3.5";
    return `C${start.x + NODE_WIDTH + bend} ${start.y} ${x - bend} ${y} ${x} ${y}${passes}`;
  });
  return `M${points[0].x + NODE_WIDTH} ${points[0].y}${legs.join("")}`;
}

function loadGraph() {
  /** @param {Graph} graph */
  const draw = (graph) => {
    state.graph = graph;
    drawGraph();
  };
  return fetchGraph(`graph?${new URLSearchParams(state.focus ?? {})}`, draw, (message) => (state.refusal = message));
}

function drawGraph() {
  const focused = [...cards].find(([, card]) => card === document.activeElement)?.[0];
  /** @type {Map<string, Place>} */
  const places = new Map();
  const isFirst = cards.size === 0;
  cards.clear();
  [view.width, view.height] = [0, 0];
  for (const { id, name, kind, place } of state.graph.nodes) {
    if (!place) continue;
    const { x, y } = pointOf(place);
    const attributes = { class: "node", title: name, "data-id": id, "data-kind": kind, click: () => select(id) };
    const card = el("button", attributes, el("b", {}, el("bdi", {}, name)), el("span"));
    Object.assign(card.style, { left: `${x}px`, top: `${y - NODE_HEIGHT / 2}px`, width: `${NODE_WIDTH}px`, height: `${NODE_HEIGHT}px` });
    cards.set(id, card);
    places.set(id, place);
    view.width = Math.max(view.width, x + NODE_WIDTH + MARGIN);
    view.height = Math.max(view.height, y + NODE_HEIGHT / 2 + MARGIN);
  }
  lines = state.graph.edges.map(({ from, to, via }) => {
    const route = /** @type {Place[]} */ ([places.get(from), ...via, places.get(to)]);
    return { from, to, path: svg("path", { d: pathThrough(route) }) };
  });
  const edges = svg("svg", { class: "edges", "aria-hidden": true }, ...lines.map((line) => line.path));
  canvas.replaceChildren(edges, ...cards.values());
  paintGraph();
  if (view.isFitted) fit(0.7);
  else zoomTo(view.zoom);
  // A large graph's corner can be empty.
  const first = isFirst && state.graph.nodes.find((node) => node.place?.[0] === 0);
  if (first) cards.get(first.id)?.scrollIntoView({ block: "center", inline: "end" });
  if (focused) cards.get(focused)?.focus({ preventScroll: true });
}

/** Gives each node its look, and lights the edges along which the change travelled. */
function paintGraph() {
  /** @type {Map<Look, string[]>} */
  const byLook = new Map();
  const tabStop = cards.has(state.selected ?? "") ? state.selected : cards.keys().next().value;
  for (const node of state.graph.nodes) {
    const [[look, words], card, report] = [lookOf(node), cards.get(node.id), state.reports.get(node.id)];
    byLook.set(look, byLook.get(look) ?? []).get(look)?.push(node.id);
    if (!card) continue;
    const hasWritten = (look === "built" || look === "sliced") && node.kind !== "view" && report;
    const aside = hasWritten ? count(report.rows_written, "row") : look === "input" || look === "planned" ? "" : node.kind;
    const text = `${look} ${words} ${aside}`;
    if (card.dataset.text !== text) card.lastElementChild?.replaceChildren(badge(look, words), el("small", {}, aside));
    Object.assign(card.dataset, { look, text });
    card.setAttribute("aria-pressed", String(node.id === state.selected));
    card.tabIndex = node.id === tabStop ? 0 : -1;
  }
  /** @param {string} id */
  const isTouched = (id) => ["built", "sliced", "building", "planned"].includes(cards.get(id)?.dataset.look ?? "");
  for (const { from, to, path } of lines) {
    path.classList.toggle("travelled", isTouched(from) && isTouched(to));
    path.classList.toggle("near", from === state.selected || to === state.selected);
  }
  showLegend(byLook);
  showFocus();
}

/** Each entry goes to the next node with its look. @param {Map<Look, string[]>} byLook */
function showLegend(byLook) {
  const looks = /** @type {Look[]} */ (["failed", "held", "building", "planned", "built", "sliced", "waiting", "untouched", "off"]);
  const entries = looks.map((look) => {
    const ids = byLook.get(look);
    const next = () => ids && reveal(ids[(ids.indexOf(state.selected ?? "") + 1) % ids.length]);
    return ids && el("button", { "data-key": look, click: next }, badge(look, `${ids.length.toLocaleString("en")} ${look}`));
  });
  const title = state.plan ? "This plan" : state.status?.progress ? "This run" : "Last run";
  show(byId("legend"), el("span", { class: "quiet" }, state.graph.nodes.length ? title : "No models yet. Save one, and it appears here."), ...entries);
}

function showFocus() {
  const { focus } = state;
  const way = { upstream: "Upstream of", downstream: "Downstream of", both: "Around" }[focus?.direction ?? ""];
  const words = focus && `${way} ${nodeOf(focus.focus)?.name ?? focus.focus}: ${cards.size} of ${state.graph.nodes.length}`;
  show(byId("focus"), words && el("span", { class: "chip" }, words), focus && button("Show all", () => setFocus(null)));
}

/** @param {{focus: string, direction: string} | null} focus */
async function setFocus(focus) {
  [state.focus, view.isFitted] = [focus, true];
  await loadGraph();
  cards.get(state.selected ?? "")?.scrollIntoView({ block: "center", inline: "nearest" });
  showNode();
}

/** Selects a node and brings it into view, at a size that can be read. @param {string} id */
async function reveal(id) {
  showView("lineage");
  if (!cards.has(id)) await setFocus(null);
  if (view.zoom < 0.6) zoomTo(1);
  select(id);
  cards.get(id)?.scrollIntoView({ block: "center", inline: "center" });
  cards.get(id)?.focus({ preventScroll: true });
}

/** @param {number} zoom */
function zoomTo(zoom, x = viewport.clientWidth / 2, y = viewport.clientHeight / 2) {
  const [before, left, top] = [view.zoom, viewport.scrollLeft + x, viewport.scrollTop + y];
  Object.assign(view, { zoom: Math.min(2, Math.max(0.02, zoom)), isFitted: false });
  canvas.style.scale = String(view.zoom);
  canvas.classList.toggle("far", view.zoom < 0.4);
  Object.assign(byId("extent").style, { width: `${view.width * view.zoom}px`, height: `${view.height * view.zoom}px` });
  viewport.scrollTo((left * view.zoom) / before - x, (top * view.zoom) / before - y);
}

/** @param {number} least */
function fit(least) {
  if (!viewport.clientWidth) return;
  zoomTo(Math.max(least, Math.min(1.1, (viewport.offsetWidth - 2) / view.width, (viewport.offsetHeight - 2) / view.height)), 0, 0);
  view.isFitted = least > 0;
}

/** The node that an arrow key leads to: along an edge, or else within the column. @param {GraphNode} from @param {string} key */
function neighbour(from, key) {
  const [column, row] = from.place ?? [0, 0];
  /** @type {Record<string, (node: GraphNode, place: Place) => boolean>} */
  const ways = {
    ArrowLeft: (node) => from.reads.includes(node.id),
    ArrowRight: (node) => node.reads.includes(from.id),
    ArrowUp: (_, place) => place[1] < row,
    ArrowDown: (_, place) => place[1] > row,
  };
  /** @param {GraphNode} node */
  const distance = ({ place }) => (place ? Math.abs(place[0] - column) * 1e4 + Math.abs(place[1] - row) : 0);
  const found = state.graph.nodes.filter((node) => node.place && ways[key]?.(node, node.place));
  return found.sort((one, other) => distance(one) - distance(other))[0];
}

viewport.addEventListener("keydown", (event) => {
  const from = nodeOf(/** @type {HTMLElement} */ (event.target).dataset.id ?? "");
  if (!from || !event.key.startsWith("Arrow")) return;
  event.preventDefault();
  cards.get(neighbour(from, event.key)?.id)?.focus();
});
viewport.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  const { left, top } = viewport.getBoundingClientRect();
  zoomTo(view.zoom * Math.exp(-event.deltaY / 300), event.clientX - left, event.clientY - top);
}, { passive: false });
viewport.addEventListener("pointermove", (event) => {
  if (event.pointerType === "mouse" && event.buttons === 1) viewport.scrollBy(-event.movementX, -event.movementY);
});
new ResizeObserver(() => view.isFitted && fit(0.7)).observe(viewport, { box: "border-box" });
byId("zoom-in").addEventListener("click", () => zoomTo(view.zoom * 1.3));
byId("zoom-out").addEventListener("click", () => zoomTo(view.zoom / 1.3));
byId("zoom-fit").addEventListener("click", () => fit(0));

// Builds elements and words. Text only ever becomes text nodes.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes a function is a listener
 * @param {Child[]} children
 */
function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (name.startsWith("aria-") ? value != null : value) element.setAttribute(name, String(value));
  }
  element.append(...children.filter((child) => child !== false && child != null));
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function el(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

/** @param {keyof SVGElementTagNameMap} tag @param {Attributes} attributes @param {Child[]} children */
function svg(tag, attributes, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Replaces what is in a container, and keeps the keyboard's and the scrollbars' places in it.
 * @param {HTMLElement} container @param {Child[]} children
 */
function show(container, ...children) {
  const fresh = el("div", {}, ...children);
  const focused = container.contains(document.activeElement) && document.activeElement?.getAttribute("data-key");
  const scrolls = [...container.querySelectorAll(".scrolls")].map((pane) => [pane.scrollLeft, pane.scrollTop]);
  container.replaceChildren(...fresh.childNodes);
  container.querySelectorAll(".scrolls").forEach((pane, index) => pane.scrollTo(scrolls[index]?.[0], scrolls[index]?.[1]));
  if (!focused) return;
  const same = container.querySelector(`[data-key="${CSS.escape(focused)}"]:not(:disabled)`);
  (same instanceof HTMLElement ? same : container).focus({ preventScroll: true });
}

/** @param {string} label @param {() => unknown} click @param {Attributes} attributes */
function button(label, click, attributes = {}) {
  return el("button", { type: "button", "data-key": label, click, ...attributes }, label);
}

/** @param {string[]} headings @param {Child[][]} rows */
function table(headings, rows) {
  const head = el("thead", {}, el("tr", {}, ...headings.map((heading) => el("th", { scope: "col" }, heading))));
  return el("table", {}, head, el("tbody", {}, ...rows.map((row) => el("tr", {}, ...row.map((cell) => el("td", {}, cell))))));
}

/** @param {string} title @param {Child[]} children */
function titled(title, ...children) {
  return el("section", {}, el("h3", {}, title), ...children);
}

/** @param {string} text */
function quiet(text) {
  return el("p", { class: "quiet" }, text);
}

/** @param {string} text */
function trouble(text) {
  return el("pre", { class: "trouble" }, text);
}

/** Each look has a shape of its own, so that none is told by colour alone. */
const ICONS = {
  built: "M3 8.5l3.3 3.3L13 4.7",
  sliced: "M2.5 3.5h11M2.5 12.5h11M2.5 7.3h11v1.4h-11z",
  untouched: "M5 8h6",
  building: "M8 2.5a5.5 5.5 0 1 1-5.5 5.5",
  failed: "M4 4l8 8M12 4l-8 8",
  held: "M5.5 3.5v9M10.5 3.5v9",
  waiting: "M8 2.5a5.5 5.5 0 1 0 .01 0M8 5v3l2 1.5",
  planned: "M5 3.5v9l7.5-4.5z",
  off: "M8 2.5a5.5 5.5 0 1 0 .01 0M4.2 11.8l7.6-7.6",
  input: "M8 2.5v7M5 7l3 3 3-3M3 13h10",
};
/** @typedef {keyof typeof ICONS} Look */

/** @param {Look} look @param {string} text */
function badge(look, text) {
  const icon = svg("svg", { viewBox: "0 0 16 16", "aria-hidden": true }, svg("path", { d: ICONS[look] }));
  return el("span", { class: "badge", "data-look": look }, icon, el("span", {}, text));
}

/** @param {number} number @param {string} noun */
function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number} millis */
function duration(millis) {
  if (millis < 1000) return `${millis} ms`;
  return millis < 120_000 ? `${(millis / 1000).toFixed(1)} s` : `${Math.round(millis / 60_000)} min`;
}

/** @param {string} time */
function moment(time) {
  const date = new Date(time);
  const dateStyle = date.toDateString() === new Date().toDateString() ? undefined : "medium";
  return el("time", { datetime: time, title: time }, date.toLocaleString(undefined, { dateStyle, timeStyle: "medium" }));
}

/** @param {Diagnostic} error */
function located(error) {
  return `${error.file}:${error.line}: ${error.message}${error.hint ? `\n${error.hint}` : ""}`;
}

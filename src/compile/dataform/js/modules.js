// CommonJS modules over the project's files, and nothing else.

/** @type {Map<string, Module>} */
const modules = new Map();
/** Each module's exports as they were when it had loaded. @type {Map<string, string>} */
const loadedAs = new Map();
/** The definitions file that is loading, to which new actions belong. */
let currentFile = "";

const paths = {
  sep: "/",
  /** @param {string} path */
  normalize(path) {
    /** @type {string[]} */
    const parts = [];
    for (const part of path.split("/")) {
      if (part === ".." && parts.length > 0 && parts.at(-1) !== "..") parts.pop();
      else if (part !== "" && part !== ".") parts.push(part);
    }
    return (path.startsWith("/") ? "/" : "") + parts.join("/");
  },
  /** @param {string[]} parts */
  join: (...parts) => paths.normalize(parts.filter(Boolean).join("/")),
  /** @param {string[]} parts */
  resolve: (...parts) => paths.join("/", ...parts.slice(Math.max(0, parts.findLastIndex((part) => part.startsWith("/"))))),
  /** @param {string} path */
  dirname: (path) => path.slice(0, Math.max(0, path.lastIndexOf("/"))) || (path.startsWith("/") ? "/" : "."),
  /** @param {string} path @param {string} [suffix] */
  basename(path, suffix) {
    const name = path.slice(path.lastIndexOf("/") + 1);
    return suffix && name.endsWith(suffix) ? name.slice(0, -suffix.length) : name;
  },
  /** @param {string} path */
  extname: (path) => /[^/](\.[^./]*)$/.exec(path)?.[1] ?? "",
  /** @param {string} path */
  parse(path) {
    const ext = paths.extname(path);
    return { root: "", dir: paths.dirname(path), base: paths.basename(path), ext, name: paths.basename(path, ext) };
  },
};

/** @param {string} base @returns {string | undefined} */
function moduleAt(base) {
  const file = ["", ".js", ".json", ".sqlx", ".yaml", ".yml"].map((end) => base + end).find((path) => host.exists(path));
  const manifest = paths.join(base, "package.json");
  const main = !file && host.exists(manifest) ? paths.join(base, load(manifest).main ?? "index") : base;
  return file ?? (main === base ? undefined : moduleAt(main)) ?? [paths.join(base, "index.js")].find((path) => host.exists(path));
}

/** @param {string} folder @param {string} name @returns {any} */
function requireFrom(folder, name) {
  if (name === "path" || name === "node:path") return paths;
  if (name === "@dataform/core") return { session: Reflect.get(globalThis, "dataform") };
  const bases = [];
  if (name.startsWith(".")) {
    bases.push(paths.join(folder, name));
  } else {
    for (let above = folder; above !== "."; above = paths.dirname(above)) bases.push(paths.join(above, "node_modules", name));
    bases.push(paths.join("node_modules", name), paths.normalize(name.replace(/^\/+/, "")));
  }
  for (const base of bases) {
    const path = moduleAt(base);
    if (path) return load(path);
  }
  throw new Error(`cannot find the module "${name}"; only the project's files and the installed dependencies of its package.json can be required`);
}

/** @param {string} path @returns {any} */
function load(path) {
  const known = modules.get(path);
  if (known) return known.exports;
  const module = { exports: {} };
  const outerFile = currentFile;
  modules.set(path, module);
  if (path.startsWith("definitions/")) currentFile = path;
  try {
    const folder = paths.dirname(path);
    const body = host.evaluate(`(function (exports, require, module, __filename, __dirname) {${host.read(path)}\n})`, path);
    body.call(module.exports, module.exports, (name) => requireFrom(folder, name), module, `/${path}`, paths.join("/", folder));
  } catch (error) {
    modules.delete(path);
    throw error;
  } finally {
    currentFile = outerFile;
  }
  if (!path.endsWith(".sqlx")) loadedAs.set(path, stateOf(module.exports));
  return module.exports;
}

/** @param {unknown} value */
function stateOf(value) {
  try {
    return JSON.stringify(value) ?? "";
  } catch {
    return "cyclic";
  }
}

/** Whether a module's exports changed after it loaded, so that one file can affect another. */
function haveModulesChanged() {
  return [...loadedAs].some(([path, state]) => stateOf(modules.get(path)?.exports) !== state);
}

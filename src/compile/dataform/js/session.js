// The `dataform` global, and one evaluation of a project.

/** @type {Action[]} */
const actions = [];
/** @type {Problem[]} */
const problems = [];
/** Everything that `ref` can name, by name. @type {Map<string, Known[]>} */
const index = new Map();
let hasSeenActions = false;
/** It ends the evaluation, even if the project catches it. @type {Error | undefined} */
let fatalError;

/** @param {Target} target */
function spelled({ database, schema, name }) {
  return [database, schema, name].filter(Boolean).join(".");
}

/** @param {Target} target @returns {Target} */
function finalTarget({ database, schema, name }) {
  const { databaseSuffix, schemaSuffix, tablePrefix } = job.projectConfig;
  const joined = (/** @type {(string | undefined)[]} */ ...parts) => parts.filter(Boolean).join("_");
  return { database: database && joined(database, databaseSuffix), schema: joined(schema, schemaSuffix), name: joined(tablePrefix, name) };
}

/** @param {Target | undefined} wanted @returns {Known} */
function findOne(wanted) {
  const { database, schema, name = "" } = wanted ?? {};
  const matches = (/** @type {Known} */ { target }) => target.name === name && (!schema || target.schema === schema) && (!database || target.database === database);
  const own = index.get(name)?.filter(matches) ?? [];
  const found = own.length > 0 ? own : job.foreign.filter(matches);
  if (found.length > 1) throw new Error(`"${name}" could be any of ${found.map(({ target }) => spelled(target)).join(", ")}`);
  if (found.length === 1) return found[0];
  const closest = host.closest(name, [...index.keys()].filter((known) => known !== name));
  throw new Error(`there is no action named "${spelled({ database, schema, name })}"${closest ? `; did you mean "${closest}"?` : ""}`);
}

/** @param {string} kind @param {string} name @param {Body} [queryOrConfig] */
function define(kind, name, queryOrConfig) {
  const action = new Action(kind, name);
  const isConfig = typeof queryOrConfig === "object" && queryOrConfig !== null && !Array.isArray(queryOrConfig);
  return isConfig ? action.config(queryOrConfig) : action.query(queryOrConfig);
}

/** An action that only the hosted service can run, so its own keys are not looked at. @param {string} kind @param {Config} config */
function defineHosted(kind, { name, filename, project, location, dataset, dependencyTargets, tags, disabled }) {
  const action = define(kind, name ?? paths.parse(filename).name, { filename, project, dataset: dataset ?? location, dependencyTargets, tags, disabled });
  return kind === "notebooks" ? action.set("notebookContents", sourceOfNotebook(requireFrom(".", `./${filename}`))) : action;
}

/** A notebook as JSON, less what running it left in it. @param {Config} notebook */
function sourceOfNotebook(notebook) {
  /** @type {(part: Config, blanks: Config) => Config} */
  const cleared = (part, blanks) => Object.fromEntries(Object.entries(part).map(([key, value]) => [key, key in blanks ? blanks[key] : value]));
  const cells = listOf(notebook.cells).map((cell) => cleared(cell, { outputs: [], execution_count: null, metadata: {} }));
  return JSON.stringify(cleared(notebook, { cells, metadata: {} }));
}

/** The action list for each `type` of a SQLX file and each key of an `actions.yaml`. @type {Record<string, string>} */
const KINDS = {
  table: "tables", view: "tables", incremental: "tables", incrementalTable: "tables", assertion: "assertions",
  operations: "operations", operation: "operations", declaration: "declarations", test: "tests", notebook: "notebooks",
  dataPreparation: "dataPreparations",
};
const HOSTED_KINDS = ["notebooks", "dataPreparations"];

const session = {
  projectConfig: job.projectConfig,
  get actions() {
    hasSeenActions = true;
    return actions;
  },
  /** @type {(name: string, queryOrConfig?: Body) => Action} */
  publish: (name, queryOrConfig) => define("tables", name, queryOrConfig),
  /** @type {(name: string, queriesOrConfig?: Body) => Action} */
  operate: (name, queriesOrConfig) => define("operations", name, queriesOrConfig),
  /** @type {(name: string, queryOrConfig?: Body) => Action} */
  assert: (name, queryOrConfig) => define("assertions", name, queryOrConfig),
  /** @param {Config} config */
  declare: (config) => define("declarations", targetOf(config).name, config),
  /** @param {string} name */
  test: (name) => new UnitTest(name),
  /** @param {Config} config */
  notebook: (config) => defineHosted("notebooks", { ...config, filename: paths.join(paths.dirname(currentFile), config.filename) }),
  jitData() {},
  /** @param {string} path */
  getContents: (path) => requireFrom(paths.dirname(currentFile), `./${path}`).contents,

  /** @param {any} reference @param {string[]} more */
  resolve(reference, ...more) {
    const { target, kind, hasOutput } = findOne(targetOf(reference, more));
    if (kind === "operations" && !hasOutput) throw new Error(`the operation "${target.name}" cannot be read without \`hasOutput: true\``);
    return `\`${spelled(kind === "declarations" ? target : finalTarget(target))}\``;
  },

  /** @param {unknown} error @param {string} [file] @param {Target} [target] */
  compileError(error, file = currentFile, target = undefined) {
    const { message, stack = "" } = error instanceof Error ? error : new Error(String(error));
    problems.push({ file, message, stack, target });
  },

  /** What a SQLX file calls. Packages wrap it, so its argument has the official compiler's keys. @param {Config} file */
  sqlxAction(file) {
    const config = file.sqlxConfig;
    const kind = KINDS[config.type];
    if (!kind) throw new Error(`\`${config.type}\` is not an action type; use table, view, incremental, assertion, operations, declaration or test`);
    const misplaced = [
      file.sqlStatementCount > 1 && kind !== "operations" && "several statements",
      config.protected && config.type !== "incremental" && "`protected`",
      file.incrementalWhereContextable && config.type !== "incremental" && "incremental_where",
      file.inputContextables.length > 0 && kind !== "tests" && "input blocks",
      (file.preOperationsContextable || file.postOperationsContextable) && kind !== "tables" && "pre_operations or post_operations",
    ].find(Boolean);
    if (misplaced) throw new Error(`an action of type \`${config.type}\` cannot have ${misplaced}`);
    const action = kind === "tests" ? session.test(config.name).config(config) : (HOSTED_KINDS.includes(kind) ? defineHosted(kind, config) : define(kind, config.name, config));
    action.query(kind === "operations" ? file.sqlContextable : (/** @type {Context} */ context) => file.sqlContextable(context)[0]);
    action.where(file.incrementalWhereContextable).preOps(file.preOperationsContextable).postOps(file.postOperationsContextable);
    for (const { refName, contextable } of file.inputContextables) /** @type {UnitTest} */ (action).input(refName, contextable);
  },
};

/** @param {string} path */
function loadActionsFile(path) {
  for (const entry of load(path).asJson?.actions ?? []) {
    const [[key, given]] = Object.entries(entry);
    const kind = KINDS[key];
    if (!kind) throw new Error(`\`${key}\` is not an action type`);
    const filename = given.filename && paths.join(paths.dirname(path), given.filename);
    const config = { ...given, filename, type: key === "incrementalTable" ? "incremental" : key };
    if (HOSTED_KINDS.includes(kind)) {
      defineHosted(kind, config);
    } else {
      const action = define(kind, config.name ?? paths.parse(filename).name, config);
      if (filename && kind !== "declarations") action.query(requireFrom(".", `./${filename}`).query);
    }
  }
}

/** Runs `work`, and notes its error, if any, against `file`. @param {string} file @param {() => unknown} work @param {Target} [target] */
function attempt(file, work, target) {
  currentFile = file;
  try {
    work();
  } catch (error) {
    session.compileError(error, file, target);
  }
  if (fatalError) throw fatalError;
}

/** @returns {string} The actions and the problems, as JSON. */
function evaluateProject() {
  const quiet = () => {};
  installClock();
  installLocales();
  Object.assign(globalThis, { global: globalThis, dataform: session, process: { env: {} }, console: { log: quiet, info: quiet, warn: quiet, error: quiet, debug: quiet } });
  /** @type {Config} */
  const includes = {};
  for (const path of job.includes) attempt(path, () => (includes[paths.parse(path).name] = load(path)));
  const { publish, operate, assert, declare, test, notebook, jitData, getContents, sqlxAction } = session;
  Object.assign(globalThis, includes, { publish, operate, assert, declare, test, notebook, jitData, getContents });

  const builtIn = new Set([...Object.keys(globalThis)].filter((name) => !(name in includes)));
  /** @type {() => string} */
  const sharedState = () => stateOf([job.projectConfig, Object.entries(globalThis).filter(([name]) => !builtIn.has(name) && includes[name] !== Reflect.get(globalThis, name))]);
  const stateBefore = sharedState();
  for (const path of job.actionFiles) attempt(path, () => loadActionsFile(path));
  for (const path of job.definitions) attempt(path, () => load(path));

  const own = actions.filter(({ kind }) => kind !== "tests").map(({ kind, proto }) => ({ kind, target: proto.target, hasOutput: proto.hasOutput }));
  for (const known of [...job.known, ...own]) index.set(known.target.name, [...(index.get(known.target.name) ?? []), known]);
  for (const action of actions) attempt(action.origin, () => action.compile(), action.proto.target);
  return JSON.stringify({
    actions: actions.map(({ kind, origin, proto }) => ({ kind, origin, proto })),
    problems,
    hasReadClock,
    sharesState: hasSeenActions || session.sqlxAction !== sqlxAction || haveModulesChanged() || sharedState() !== stateBefore,
  });
}

// The builders that `publish`, `operate`, `assert`, `declare` and `test` return. Each keeps its
// result in `proto`, in the shape of the compiled graph, because packages read and edit it there.

const TABLE_TYPES = ["table", "view", "incremental"];
const BIGQUERY_KEYS = [
  "partitionBy", "clusterBy", "updatePartitionFilter", "labels", "partitionExpirationDays", "requirePartitionFilter",
  "additionalOptions", "incrementalPredicates", "iceberg",
];
/** Config keys, and the builder method that takes each. In this order, since later ones use earlier ones. */
const CONFIG_METHODS = {
  type: "type", database: "database", project: "database", schema: "schema", dataset: "schema",
  dependOnDependencyAssertions: "setDependOnDependencyAssertions", dependencies: "dependencies",
  dependencyTargets: "dependencies", hermetic: "hermetic", disabled: "disabled", tags: "tags", description: "description",
  columns: "columns", uniqueKey: "uniqueKey", protected: "protected", materialized: "materialized", hasOutput: "hasOutput",
  preOperations: "preOps", postOperations: "postOps", query: "query", queries: "queries", bigquery: "bigquery",
  assertions: "assertions",
};
const OTHER_KEYS = [
  "name", "filename", "fileName", "onSchemaChange", "incrementalStrategy", "reservation", "metadata",
  "preserveGovernanceControls", "redshift", "snowflake", "sqldatawarehouse", "presto",
];
const CONFIG_KEYS = new Set([...Object.keys(CONFIG_METHODS), ...BIGQUERY_KEYS, ...OTHER_KEYS]);

/** @param {any} value @returns {any[]} */
function listOf(value) {
  return value === undefined || value === null ? [] : Array.isArray(value) ? value : [value];
}

/** @param {any} reference @param {string[]} [more] @returns {Target} */
function targetOf(reference, more = []) {
  if (typeof reference === "string" || Array.isArray(reference)) {
    const parts = [...listOf(reference), ...more];
    if (parts.length > 3 || parts.some((part) => typeof part !== "string")) throw new Error("a reference is up to three names");
    const [name, schema, database] = parts.reverse();
    return { database, schema, name };
  }
  if (!reference?.name) throw new Error("the reference has no name");
  const { name, includeDependentAssertions } = reference;
  return { database: reference.database || reference.project, schema: reference.schema || reference.dataset, name, includeDependentAssertions };
}

/** @param {Config} columns @param {string[]} path @returns {Config[]} */
function describeColumns(columns, path) {
  return Object.entries(columns).flatMap(([name, column]) => {
    const own = [...path, name];
    if (typeof column === "string") return [{ path: own, description: column }];
    const { description, tags, bigqueryPolicyTags } = column;
    return [{ path: own, description, tags: listOf(tags), bigqueryPolicyTags: listOf(bigqueryPolicyTags) }, ...describeColumns(column.columns ?? {}, own)];
  });
}

/** @param {Config} config @param {Set<string>} known */
function checkKeys(config, known) {
  for (const key of Object.keys(config).filter((key) => !known.has(key))) {
    const closest = host.closest(key, [...known]);
    throw new Error(`\`${key}\` is not a config key${closest ? `; did you mean \`${closest}\`?` : ""}`);
  }
}

class Action {
  /** @param {string} kind The list of the compiled graph that it goes in. @param {string} name */
  constructor(kind, name) {
    if (actions.length + job.foreign.length >= host.mostNodes) throw (fatalError = new Error(`the project has more than ${host.mostNodes} actions and models`));
    const { defaultDatabase, defaultSchema, assertionSchema } = job.projectConfig;
    const schema = (kind === "assertions" && assertionSchema) || defaultSchema;
    this.kind = kind;
    this.session = session;
    /** The file whose loading made it. */
    this.origin = currentFile;
    /** @type {Config} */
    this.proto = { target: { database: defaultDatabase, schema, name }, fileName: currentFile, tags: [], dependencyTargets: [], disabled: false };
    if (kind === "tables") this.proto.type = "view";
    this.dependOnDependencyAssertions = false;
    /** @type {Body} */
    this.contextableQuery = undefined;
    /** @type {Body} */
    this.contextableWhere = undefined;
    /** @type {Body[]} */
    this.contextablePreOps = [];
    /** @type {Body[]} */
    this.contextablePostOps = [];
    /** @type {Action[]} */
    this.inlineAssertions = [];
    actions.push(this);
  }

  /** @param {Config} config */
  config(config) {
    checkKeys(config, CONFIG_KEYS);
    const { proto } = this;
    proto.target.name = config.name || proto.target.name;
    proto.fileName = config.filename || config.fileName || proto.fileName;
    for (const [key, method] of Object.entries(CONFIG_METHODS)) {
      if (config[key] === undefined || config[key] === null || (key === "type" && this.kind !== "tables")) continue;
      // Only here does a name with dots stand for a schema and a table.
      const split = (/** @type {any} */ reference) => (typeof reference === "string" ? reference.split(".") : reference);
      /** @type {Config} */ (this)[method](key === "dependencies" ? listOf(config[key]).map(split).map((parts) => targetOf(parts)) : config[key]);
    }
    this.bigquery(Object.fromEntries(BIGQUERY_KEYS.map((key) => [key, config[key]])));
    for (const key of ["onSchemaChange", "incrementalStrategy"].filter((key) => config[key])) proto[key] = String(config[key]).toUpperCase();
    for (const key of ["reservation", "metadata"].filter((key) => config[key])) this.describe(key, config[key]);
    return this;
  }

  /** @param {string} key @param {unknown} value */
  set(key, value) {
    this.proto[key] = value;
    return this;
  }

  /** @param {string} key @param {unknown} value */
  describe(key, value) {
    return this.set("actionDescriptor", { ...this.proto.actionDescriptor, [key]: value });
  }

  /** @param {string} type */
  type(type) {
    if (!TABLE_TYPES.includes(type)) throw new Error(`\`${type}\` is not a table type; use ${TABLE_TYPES.join(", ")}`);
    return this.set("type", type);
  }

  /** @param {string} database */
  database(database) {
    this.proto.target.database = database || this.proto.target.database;
    return this;
  }

  /** @param {string} schema */
  schema(schema) {
    this.proto.target.schema = schema || this.proto.target.schema;
    return this;
  }

  /** @param {Body} query */
  query(query) {
    this.contextableQuery = query;
    return this;
  }

  /** @param {Body} queries */
  queries(queries) {
    return this.query(queries);
  }

  /** @param {Body} condition */
  where(condition) {
    this.contextableWhere = condition;
    return this;
  }

  /** @param {Body} statements */
  preOps(statements) {
    this.contextablePreOps.push(statements);
    return this;
  }

  /** @param {Body} statements */
  postOps(statements) {
    this.contextablePostOps.push(statements);
    return this;
  }

  /** Code that the hosted service runs to get the SQL. @param {Function} code */
  jitCode(code) {
    return this.set("jitCode", String(code));
  }

  disabled(disabled = true) {
    for (const assertion of this.inlineAssertions) assertion.disabled(disabled);
    return this.set("disabled", Boolean(disabled));
  }

  /** @param {string | string[]} tags */
  tags(tags) {
    for (const assertion of this.inlineAssertions) assertion.tags(tags);
    const all = [...this.proto.tags, ...listOf(tags)];
    return this.set("tags", this.kind === "tables" ? all : [...new Set(all)]);
  }

  /** @param {any} references */
  dependencies(references) {
    for (const target of listOf(references).map((reference) => targetOf(reference))) {
      target.includeDependentAssertions ??= this.dependOnDependencyAssertions;
      this.proto.dependencyTargets.push(target);
    }
    return this;
  }

  /** @param {boolean} depends */
  setDependOnDependencyAssertions(depends) {
    this.dependOnDependencyAssertions = depends;
    return this;
  }

  /** @param {boolean} isHermetic */
  hermetic(isHermetic) {
    return this.set("hermeticity", isHermetic ? "HERMETIC" : "NON_HERMETIC");
  }

  protected(isProtected = true) {
    return this.set("protected", Boolean(isProtected));
  }

  materialized(isMaterialized = true) {
    return this.set("materialized", Boolean(isMaterialized));
  }

  /** @param {boolean} hasOutput */
  hasOutput(hasOutput) {
    return this.set("hasOutput", Boolean(hasOutput));
  }

  /** @param {string | string[]} columns */
  uniqueKey(columns) {
    return this.set("uniqueKey", listOf(columns));
  }

  /** @param {string} description */
  description(description) {
    return this.describe("description", description);
  }

  /** @param {Config | Config[]} columns */
  columns(columns) {
    return this.describe("columns", Array.isArray(columns) ? columns : describeColumns(columns, []));
  }

  /** @param {Config} options */
  bigquery(options) {
    checkKeys(options, new Set(BIGQUERY_KEYS));
    const given = Object.entries(options).filter(([, value]) => value && (typeof value !== "object" || Object.keys(value).length > 0));
    if (given.some(([key]) => key === "labels")) this.describe("bigqueryLabels", options.labels);
    return given.length > 0 ? this.set("bigquery", { ...this.proto.bigquery, ...Object.fromEntries(given) }) : this;
  }

  /** @param {Config} checks */
  assertions(checks) {
    checkKeys(checks, new Set(["uniqueKey", "uniqueKeys", "nonNull", "rowConditions"]));
    if (listOf(checks.uniqueKey).length > 0 && listOf(checks.uniqueKeys).length > 0) {
      throw new Error("give either assertions.uniqueKey or assertions.uniqueKeys");
    }
    const keys = listOf(checks.uniqueKey).length > 0 ? [checks.uniqueKey] : listOf(checks.uniqueKeys);
    keys.forEach((key, index) => {
      const columns = listOf(key.uniqueKey ?? key).join(", ");
      this.addAssertion(
        `uniqueKey_${index}`,
        (table) =>
          `\nSELECT\n  *\nFROM (\n  SELECT\n    ${columns},\n    COUNT(1) AS index_row_count\n  FROM ${table}\n` +
          `  GROUP BY ${columns}\n  ) AS data\nWHERE index_row_count > 1\n`,
      );
    });
    const conditions = [...listOf(checks.rowConditions), ...listOf(checks.nonNull).map((column) => `${column} IS NOT NULL`)];
    const failing = (/** @type {string} */ table, /** @type {string} */ condition) =>
      `\nSELECT\n  '${condition.replace(/['\\]/g, "\\$&")}' AS failing_row_condition,\n  *\nFROM ${table}\nWHERE NOT (${condition})\n`;
    if (conditions.length > 0) this.addAssertion("rowConditions", (table) => conditions.map((condition) => failing(table, condition)).join("UNION ALL"));
    return this;
  }

  /** @param {string} suffix @param {(table: string) => string} query */
  addAssertion(suffix, query) {
    const { target, tags, disabled, fileName } = this.proto;
    const name = [job.projectConfig.builtinAssertionNamePrefix, target.schema, target.name, "assertions", suffix].filter(Boolean).join("_");
    const assertion = new Action("assertions", name).query((/** @type {Context} */ context) => query(context.ref(target)));
    this.inlineAssertions.push(assertion.tags(tags).disabled(disabled).set("fileName", fileName).set("parentAction", target));
  }

  getTarget() {
    return this.proto.target;
  }

  getFileName() {
    return this.proto.fileName;
  }

  /** Runs its bodies, now that every action is known. */
  compile() {
    const { proto } = this;
    const full = new Context(this, false);
    const statements = (/** @type {Context} */ context, /** @type {Body[]} */ bodies) => bodies.flatMap((body) => listOf(context.apply(body)));
    if (this.kind === "operations") proto.queries = statements(full, [this.contextableQuery]);
    if (this.kind === "assertions" || this.kind === "tables") proto.query = full.apply(this.contextableQuery);
    if (this.kind === "assertions" && job.projectConfig.disableAssertions) proto.disabled = true;
    if (proto.type === "incremental") {
      const incremental = new Context(this, true);
      proto.incrementalQuery = incremental.apply(this.contextableQuery);
      proto.incrementalPreOps = statements(incremental, this.contextablePreOps);
      proto.incrementalPostOps = statements(incremental, this.contextablePostOps);
      proto.where = full.apply(this.contextableWhere);
      proto.onSchemaChange ??= "IGNORE";
      proto.incrementalStrategy ??= "INCREMENTAL_STRATEGY_UNSPECIFIED";
      proto.protected ??= false;
    }
    if (this.kind === "tables") {
      proto.enumType = proto.type.toUpperCase();
      proto.preOps = statements(full, this.contextablePreOps).filter((statement) => statement.trim());
      proto.postOps = statements(full, this.contextablePostOps).filter((statement) => statement.trim());
    }
    if ([proto.query, proto.incrementalQuery].some((query) => query?.trim().endsWith(";"))) {
      throw new Error("the query must not end with a semicolon");
    }
  }
}

class UnitTest extends Action {
  /** @param {string} name */
  constructor(name) {
    super("tests", name);
    this.proto.name = name;
    /** @type {Target | undefined} */
    this.subject = undefined;
    /** @type {Map<string, Body>} */
    this.inputs = new Map();
  }

  /** @param {Config} config */
  config({ dataset, name, tags }) {
    if (name) this.proto.name = this.proto.target.name = name;
    return (dataset ? this.dataset(dataset) : this).tags(tags);
  }

  /** @param {any} reference */
  dataset(reference) {
    const { database, schema, name } = targetOf(reference);
    this.database(database ?? "").schema(schema ?? "");
    this.subject = { database, schema, name };
    return this;
  }

  /** @param {any} reference @param {Body} query */
  input(reference, query) {
    this.inputs.set(spelled(targetOf(reference)), query);
    return this;
  }

  /** @param {Body} query */
  expect(query) {
    return this.query(query);
  }

  compile() {
    if (!this.subject) throw new Error("a test needs a `dataset`");
    // Of several actions with the name, the one in the test's own dataset is meant.
    const own = { ...this.proto.target, name: this.subject.name };
    const isOwn = actions.some(({ kind, proto }) => kind === "tables" && spelled(proto.target) === spelled(own));
    const { target } = findOne(isOwn ? own : this.subject);
    const subject = actions.find((action) => action.proto.target === target);
    if (subject?.kind !== "tables" || subject.proto.type === "incremental") throw new Error("a test's `dataset` must be a table or a view");
    const plain = new Context(this, false);
    const replaced = new Context(this, false);
    replaced.ref = replaced.resolve = (reference, ...more) => {
      const name = spelled(targetOf(reference, more));
      if (!this.inputs.has(name)) throw new Error(`the test has no input for "${name}"`);
      return `(${plain.apply(this.inputs.get(name))})`;
    };
    replaced.self = replaced.name = replaced.schema = replaced.database = () => "";
    this.proto.testQuery = replaced.apply(subject.contextableQuery);
    this.proto.expectedOutputQuery = plain.apply(this.contextableQuery);
  }
}

/** What a body is called with. Its functions are bound, so that they can be taken apart from it. */
class Context {
  /** @param {Action} action @param {boolean} isIncremental */
  constructor(action, isIncremental) {
    const own = () => finalTarget(action.proto.target);
    this.action = action;
    /** @type {(reference: any, ...more: string[]) => string} */
    this.resolve = (reference, ...more) => session.resolve(reference, ...more);
    /** @type {(reference: any, ...more: string[]) => string} */
    this.ref = (reference, ...more) => {
      action.dependencies(targetOf(reference, more));
      return session.resolve(reference, ...more);
    };
    this.self = () => `\`${spelled(own())}\``;
    this.name = () => own().name;
    this.schema = () => own().schema ?? "";
    this.database = () => own().database ?? "";
    this.incremental = () => isIncremental;
    /** @type {(condition: unknown, yes: string, no?: string) => string} */
    this.when = (condition, yes, no = "") => (condition ? yes : no);
  }

  /** @param {Body} body @returns {any} */
  apply(body) {
    return typeof body === "function" ? body(this) : body;
  }
}

// A body may also configure its action, from within its SQL.
for (const method of ["config", "type", "where", "preOps", "postOps", "disabled", "bigquery", "dependencies", "tags", "hasOutput"]) {
  /** @this {Context} @param {unknown[]} given */
  const configure = function (...given) {
    Reflect.get(this.action, method).apply(this.action, given);
    return "";
  };
  Reflect.set(Context.prototype, method, configure);
}

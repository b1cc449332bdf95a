// Carries a call's values between JSON and a user's function, as BigQuery hands them over.

/**
 * A scalar type's name, an array of one kind, or an object with a kind for each field.
 * A comment cannot declare a type that holds itself, so the inner kinds are left open.
 * @typedef {string | any[] | {[field: string]: any}} Kind
 */

/**
 * @param {any} value as TO_JSON_STRING wrote it
 * @param {Kind} kind
 * @returns {unknown}
 */
function toArgument(value, kind) {
  if (value === null || kind === "JSON") return value;
  if (Array.isArray(kind)) return value.map((/** @type {unknown} */ item) => toArgument(item, kind[0]));
  if (typeof kind !== "string") {
    return Object.fromEntries(Object.entries(kind).map(([name, own]) => [name, toArgument(value[name], own)]));
  }
  if (kind === "FLOAT64") return Number(value);
  if (kind === "INT64") return String(value);
  if (kind === "NUMERIC") return Number.isInteger(Number(value) * 512) ? Number(value) : String(value);
  return kind === "DATE" || kind === "TIMESTAMP" ? new Date(value) : value;
}

/**
 * Gives each scalar as the text that a cast takes, and each struct as an array.
 * @param {any} value
 * @param {Kind} kind
 * @returns {unknown}
 */
function toResult(value, kind) {
  if (value === undefined || (value === null && kind !== "JSON")) return null;
  if (Array.isArray(kind)) return Array.from(value, (item) => toResult(item, kind[0]));
  if (typeof kind !== "string") return Object.entries(kind).map(([name, own]) => toResult(value[name], own));
  if (kind === "JSON") return JSON.stringify(value);
  if (kind === "BOOL") return String(Boolean(value));
  if (kind === "INT64" && typeof value === "number") return String(Math.trunc(value));
  if (kind === "DATE" || kind === "TIMESTAMP") return new Date(value).toISOString().slice(0, kind === "DATE" ? 10 : 24);
  return String(value);
}

/**
 * @param {{parameters: string[], argumentKinds: Kind[], resultKind: Kind, body: string}} definition
 * @returns {(json: string) => string}
 */
function wrapFunction({ parameters, argumentKinds, resultKind, body }) {
  const own = new Function(...parameters, body);
  return (json) => {
    const values = JSON.parse(json);
    const result = own(...argumentKinds.map((kind, place) => toArgument(values[place], kind)));
    return JSON.stringify(toResult(result, resultKind));
  };
}

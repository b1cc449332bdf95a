// The engine has no locale data, and ignores the arguments that ask for it. So the usual ways to
// print a date in a zone are spelled out here, and the rest fail where they would give other SQL.

/** @typedef {(parts: string[]) => string} Format Takes year, month, day, hour, minute and second. */

/** @type {Format} */
const isoDate = (parts) => parts.slice(0, 3).join("-");
/** @type {Format} */
const isoTime = (parts) => parts.slice(3).join(":");
/** @type {Record<string, {date: Format, time?: Format, separator?: string}>} */
const LOCALES = {
  "en-US": {
    date: ([year, month, day]) => `${Number(month)}/${Number(day)}/${year}`,
    time: ([, , , hour, minute, second]) => `${Number(hour) % 12 || 12}:${minute}:${second} ${Number(hour) < 12 ? "AM" : "PM"}`,
  },
  "en-GB": { date: ([year, month, day]) => `${day}/${month}/${year}`, time: isoTime },
  "en-CA": { date: isoDate },
  "sv-SE": { date: isoDate, time: isoTime, separator: " " },
};

/** @param {string} call @returns {never} */
function refuseLocale(call) {
  throw new Error(`${call} is not supported; dates can be printed for ${Object.keys(LOCALES).join(", ")}, with only a timeZone`);
}

function installLocales() {
  /** @type {[string, ...("date" | "time")[]][]} */
  const methods = [["toLocaleDateString", "date"], ["toLocaleTimeString", "time"], ["toLocaleString", "date", "time"]];
  for (const [method, ...fields] of methods) {
    /** @this {Date} @param {string} locale @param {Config} options */
    const print = function (locale = "en-US", { timeZone = "UTC", ...others } = {}) {
      const formats = fields.map((field) => LOCALES[locale]?.[field]);
      if (formats.includes(undefined) || Object.keys(others).length > 0) refuseLocale(`this call of ${method}`);
      const parts = host.wallTime(this.getTime(), timeZone).split("-");
      return formats.map((format) => format?.(parts)).join(LOCALES[locale].separator ?? ", ");
    };
    Reflect.set(Date.prototype, method, print);
  }
  Number.prototype.toLocaleString = () => refuseLocale("toLocaleString on a number");
  /** Underscores first, then digits, then letters; of two that differ in case, the small one. @param {string} text */
  const sortKey = (text) => `${text.toLowerCase().replaceAll("_", " ")}\0${text.replace(/\p{Ll}/gu, "\x01")}`;
  /** @this {string} @param {string} other @param {unknown} [_] @param {unknown} [options] */
  String.prototype.localeCompare = function (other, _, options) {
    if (options) refuseLocale("localeCompare with options");
    const [left, right] = [sortKey(this), sortKey(String(other))];
    return Number(left > right) - Number(left < right);
  };
}

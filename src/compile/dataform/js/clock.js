// `Date` gives the logical time, in UTC, and `Math.random` follows from it. So one instant always
// gives the same SQL.

let hasReadClock = false;

function logicalTime() {
  hasReadClock = true;
  return job.now;
}

/** A date and time with no zone, which the engine would take for the machine's. */
const ZONELESS = /^\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?$/;
const ZONELESS_AMERICAN = /^\d\d?\/\d\d?\/\d{4}(,? [\d:]+( [AP]M)?)?$/;

/** @param {unknown} date */
function inUtc(date) {
  if (typeof date !== "string") return date;
  return ZONELESS.test(date) ? `${date.replace(" ", "T")}Z` : ZONELESS_AMERICAN.test(date) ? `${date} UTC` : date;
}

function installClock() {
  const RealDate = Date;
  /** @type {Record<string, any>} */
  const prototype = RealDate.prototype;
  for (const unit of ["FullYear", "Month", "Date", "Hours", "Minutes", "Seconds", "Milliseconds"]) {
    prototype[`get${unit}`] = prototype[`getUTC${unit}`];
    prototype[`set${unit}`] = prototype[`setUTC${unit}`];
  }
  prototype.getDay = prototype.getUTCDay;
  prototype.getTimezoneOffset = () => 0;
  RealDate.now = logicalTime;
  globalThis.Date = new Proxy(RealDate, {
    apply: () => new RealDate(logicalTime()).toUTCString(),
    construct(_, parts, subclass) {
      const time = parts.length === 0 ? logicalTime() : parts.length === 1 ? inUtc(parts[0]) : Reflect.apply(RealDate.UTC, null, parts);
      return Reflect.construct(RealDate, [time], subclass);
    },
  });
  let seed = 0;
  Math.random = () => {
    seed = ((seed || (logicalTime() % 2147483646) + 1) * 48271) % 2147483647;
    return seed / 2147483647;
  };
}

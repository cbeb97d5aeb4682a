// Reads the latency histogram of operator and model calls from Prometheus text.

const SAMPLE = /^shaderserve_request_seconds_(bucket|sum|count)\{(?:le="(.*?)",)?route="(.*)"\} (\S+)$/gm;
const RUNS_WORK = /^\/ops\/\{op\}$|\/run$|\/infer$|Infer$/; // so never the routes that the page polls

/** `within` maps a bound in seconds to the number of calls that took no longer. */
export function readHistogram(metrics) {
  const histogram = { count: 0, sum: 0, within: new Map() };
  for (const [, part, bound, route, value] of metrics.matchAll(SAMPLE)) {
    if (!RUNS_WORK.test(route)) continue;
    const seconds = bound === "+Inf" ? Infinity : Number(bound);
    if (part === "bucket") histogram.within.set(seconds, (histogram.within.get(seconds) ?? 0) + Number(value));
    else histogram[part] += Number(value);
  }
  return histogram;
}

/** The calls between two readings. */
export function between(earlier, later) {
  const within = [...later.within].map(([bound, count]) => [bound, count - (earlier.within.get(bound) ?? 0)]);
  return { count: later.count - earlier.count, sum: later.sum - earlier.sum, within: new Map(within) };
}

/** The least bound that this share of the calls kept to. */
export function boundOf({ count, within }, share) {
  return Math.min(...[...within].filter(([, calls]) => calls >= share * count).map(([bound]) => bound));
}

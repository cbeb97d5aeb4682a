// The latency of the last minute: its figures, and a bar for each poll.

import { byId, element, fill } from "./dom.js";
import { counted, duration } from "./format.js";
import { between, boundOf, readHistogram } from "./histogram.js";

export const POLL_SECONDS = 2;
const WINDOW_SECONDS = 60;
let readings = [];

export function showLatency(metrics) {
  const now = { ...readHistogram(metrics), time: performance.now() / 1000 };
  const hasRestarted = now.count < readings.at(-1)?.count;
  readings = [...readings.filter(({ time }) => !hasRestarted && now.time - time <= WINDOW_SECONDS), now];
  const steps = readings.slice(1).map((reading, place) => between(readings[place], reading));
  fill(byId("latency"), figures(between(readings[0], now)), chart(steps));
}

const mean = ({ count, sum }) => (count ? (1000 * sum) / count : 0);

function figures(calls) {
  const bound = (share) => {
    const seconds = boundOf(calls, share);
    return seconds === Infinity ? "off the scale" : `≤ ${duration(1000 * seconds)}`;
  };
  const figure = (name, text) => element("div", element("dt", name), element("dd", text));
  const timed = (name, text) => figure(name, calls.count ? text : "–");
  return element(
    "dl.figures",
    figure("calls", calls.count.toLocaleString("en")),
    timed("mean", duration(mean(calls))),
    timed("median", bound(0.5)),
    timed("99th percentile", bound(0.99)),
  );
}

function chart(steps) {
  const highest = Math.max(0, ...steps.map(mean));
  const bars = steps.map((step) => {
    const bar = element("span");
    bar.style.width = `${(100 * POLL_SECONDS) / WINDOW_SECONDS}%`;
    if (step.count) {
      bar.style.height = `max(3px, ${(100 * mean(step)) / highest}%)`;
      bar.title = `${counted(step.count, "call")}, mean ${duration(mean(step))}`;
    }
    return bar;
  });
  const ariaLabel = `Mean latency every ${POLL_SECONDS} seconds; the highest is ${duration(highest)}`;
  return Object.assign(element("div.chart", bars), { role: "img", ariaLabel });
}

// Says how a case did, from its reply. The keys are those of the server's tally of a fixture file.

import { badge, element } from "./dom.js";

export const VERDICTS = {
  passed: ["good", "passed"],
  shapeOnly: ["fair", "shape only"],
  failed: ["bad", "failed"],
};

export function verdictOf({ error, check }) {
  if (error !== undefined || check?.passed === false) return "failed";
  return Object.values(check?.outputs ?? {}).some(({ compared }) => compared.includes("data")) ? "passed" : "shapeOnly";
}

export const verdictBadge = (reply) => badge(...VERDICTS[verdictOf(reply)]);

export function reasonsOf(reply) {
  if (verdictOf(reply) === "shapeOnly") return element("p.quiet", "It ran, but has no expected values to compare.");
  const failures = Object.entries(reply.check?.outputs ?? {}).filter(([, { passed }]) => !passed);
  const reasons = reply.error ? [reply.error] : failures.map(([name, { reason }]) => `${name}: ${reason}`);
  return reasons.map((reason) => element("p.reason", reason));
}

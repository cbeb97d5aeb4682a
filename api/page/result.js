// Shows what came of a request.

import { byId, element, fill, firstOf, problem } from "./dom.js";
import { counted, duration } from "./format.js";
import { timeline } from "./kernels.js";
import { valueView } from "./tensors.js";
import { reasonsOf, verdictBadge } from "./verdict.js";

const MOST_OUTPUTS = 32;
let replyUrl = "";

export const showNote = (text) => show(element("p.quiet", text));

export const showFailure = (error) => show(problem(error));

export function showReply(text) {
  const reply = JSON.parse(text);
  if (reply.cases) return showNote("That is a whole fixture file. Drop it on the page to see each case.");
  const { dispatches, milliseconds, hostOps, kernels } = reply.run;
  const facts = [duration(milliseconds), counted(dispatches, "dispatch", "dispatches")];
  if (hostOps.length) facts.push(`on the host: ${hostOps.join(", ")}`);
  const outputs = firstOf(Object.entries(reply.outputs), MOST_OUTPUTS, "outputs", (named) => valueView(...named));
  show(
    [reply.check && verdictBadge(reply), element("span.quiet", facts.join(" · ")), saveLink(text)],
    [reply.check && reasonsOf(reply), outputs],
    timeline(kernels),
  );
}

function show(outcome, result, kernels) {
  fill(byId("outcome"), outcome);
  fill(byId("result"), result);
  fill(byId("kernels"), kernels);
  byId("kernels-section").hidden = !kernels;
}

function saveLink(text) {
  URL.revokeObjectURL(replyUrl);
  replyUrl = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  return Object.assign(element("a.last", "Save the whole reply"), { href: replyUrl, download: "reply.json" });
}

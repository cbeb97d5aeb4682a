// Runs the fixture files that are dropped or chosen, and lists how each case did.

import { badge, byId, element, fill, problem } from "./dom.js";
import { operatorPath, post } from "./server.js";
import { VERDICTS, reasonsOf, verdictBadge, verdictOf } from "./verdict.js";

export function acceptFixtures() {
  const [chooser, zone] = ["files", "drop"].map(byId);
  const hasFiles = (event) => event.dataTransfer.types.includes("Files");
  chooser.onchange = () => {
    showFiles([...chooser.files]);
    chooser.value = ""; // so that the same file can be chosen again
  };
  document.ondragover = (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    zone.classList.add("awaiting");
  };
  document.ondragleave = () => zone.classList.remove("awaiting");
  document.ondrop = (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    zone.classList.remove("awaiting");
    showFiles([...event.dataTransfer.files]);
  };
}

async function showFiles(files) {
  const title = (file, ...rest) => element("div.line", element("h3", file.name), rest);
  const views = files.map((file) => element("article", title(file, element("span.quiet", "Running…"))));
  fill(byId("fixtures"), views);
  byId("drop").scrollIntoView();
  for (const [place, file] of files.entries()) {
    if (!views[place].isConnected) return; // newer files have taken their place
    try {
      const replies = await runFile(file);
      fill(views[place], title(file, tally(replies)), element("ol.plain.cases", replies.map(caseView)));
    } catch (error) {
      fill(views[place], title(file), problem(error));
    }
  }
}

/**
 * A reply for each case. The server gets the file's own bytes, and is the judge of them. Where cases name different
 * operators it gets the file once for each, and refuses the cases of the others.
 */
async function runFile(file) {
  const content = await new Response(file).json().catch(() => null);
  const operatorOf = (one) => content?.op ?? one?.op ?? file.name.replace(/\.json$/i, "");
  const run = async (op) => {
    const reply = JSON.parse(await post(`${operatorPath(op)}?encoding=base64`, file));
    return reply.cases ?? [{ name: content?.name, ...reply }];
  };
  const cases = Array.isArray(content?.cases) ? content.cases : [];
  const operators = new Set(cases.map(operatorOf));
  if (operators.size <= 1) return run(operatorOf(cases[0]));
  const replies = new Map();
  for (const op of operators) {
    const allFailed = (error) => cases.map((one) => ({ name: one?.name, error: error.message }));
    replies.set(op, await run(op).catch(allFailed));
  }
  return cases.map((one, place) => replies.get(operatorOf(one))[place]);
}

function tally(replies) {
  const counts = Object.entries(VERDICTS).map(([verdict, [tone, label]]) => {
    const count = replies.filter((reply) => verdictOf(reply) === verdict).length;
    return count && badge(tone, `${count} ${label}`);
  });
  return Object.assign(element("span.line", replies.length ? counts : "No cases."), { role: "status" });
}

function caseView(reply, place) {
  const name = element("span.code", reply.name || `case ${place + 1}`);
  return element("li", verdictBadge(reply), element("div", name, reasonsOf(reply)));
}

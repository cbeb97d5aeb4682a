// Picks an operator or a model, and runs the request in the editor.

import { byId, element, fill } from "./dom.js";
import { pretty } from "./json.js";
import { showFailure, showNote, showReply } from "./result.js";
import { getJson, post } from "./server.js";
import { modelTarget, operatorTarget } from "./targets.js";

const FIRST_OPERATOR = "ai.onnx.Softmax";
const [form, picker, editor] = ["playground", "target", "request"].map(byId);
const loaders = new WeakMap(); // from each option to the function that gives its target
let target = null;
let latest = null;

export async function openPlayground() {
  picker.onchange = pick;
  form.onsubmit = (event) => {
    event.preventDefault();
    if (target) perform("Running…", () => post(`${target.path}?explain=true`, editor.value), showReply);
  };
  form.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  };
  await perform("Loading…", () => getJson("ops"), offerOperators);
  if (picker.value) await pick();
}

export function offerModels(models) {
  const picked = picker.value;
  const options = models.map((model) => option(model.name, `model:${model.name}`, () => modelTarget(model)));
  fill(byId("model-targets"), options).hidden = !models.length;
  picker.value = picked;
}

function offerOperators({ ops }) {
  const sorted = ops.toSorted((a, b) => a.name.localeCompare(b.name, "en"));
  const domains = Map.groupBy(sorted, ({ op, name }) => op.slice(0, -name.length - 1));
  for (const label of [...domains.keys()].sort()) {
    const options = domains.get(label).map(({ op, name }) => option(name, op, () => operatorTarget(op)));
    picker.append(Object.assign(element("optgroup", options), { label }));
  }
  picker.value = FIRST_OPERATOR;
}

function option(text, value, load) {
  const made = new Option(text, value);
  loaders.set(made, load);
  return made;
}

function pick() {
  target = null;
  return perform("Loading…", loaders.get(picker.selectedOptions[0]), (loaded) => {
    target = loaded;
    byId("signature").textContent = target.signature;
    editor.value = pretty(target.example);
    showNote("Run the request to see its outputs, its kernels and their WGSL.");
  });
}

/** Shows how the work ended, unless newer work has begun since. */
async function perform(note, work, show) {
  const mine = (latest = Symbol());
  showNote(note);
  try {
    const value = await work();
    if (mine === latest) show(value);
  } catch (error) {
    if (mine === latest) showFailure(error);
  }
}

// What the playground can run. A target has the path to post to, a signature, and an example.

import { parseExactly } from "./json.js";
import { getText, operatorPath } from "./server.js";

export async function operatorTarget(op) {
  const path = operatorPath(op);
  const { inputs, outputs, attributes, example } = parseExactly(await getText(path));
  const attributeNames = attributes.map(({ name, required }) => ({ name, optional: !required }));
  const signature = signatureOf(inputs, outputs) + (attributes.length ? `\nattrs: ${namesOf(attributeNames)}` : "");
  return { path, signature, example: example ?? { inputs: {} } };
}

/** Its example has made-up values, and 1 for each size that may vary. */
export function modelTarget({ name, inputs, outputs }) {
  const exampleOf = ({ dtype, shape, sequence }) => {
    const tensor = {
      dtype,
      shape: (shape ?? []).map((length) => (Number.isInteger(length) ? length : 1)),
      data: madeUp(dtype ?? ""),
    };
    return sequence ? { sequence: [tensor] } : tensor;
  };
  const needed = inputs.filter((input) => !input.optional).map((input) => [input.name, exampleOf(input)]);
  const example = { model: name, inputs: Object.fromEntries(needed) };
  return { path: "models/run", signature: signatureOf(inputs, outputs), example };
}

function madeUp(dtype) {
  if (dtype.includes("float")) return { kind: "linspace", start: 0, end: 1 };
  return { kind: "constant", value: dtype === "string" ? "" : 1 };
}

const signatureOf = (inputs, outputs) => `(${namesOf(inputs)}) → ${namesOf(outputs)}`;

function namesOf(values) {
  return values.map(({ name, optional, variadic }) => name + (variadic ? "…" : optional ? "?" : "")).join(", ");
}

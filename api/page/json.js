// JSON for the editor, with every number spelt as the server spelt it.

const WIDTH = 70;

/** Keeps 64-bit integers and -0.0, which a JavaScript number would lose on the way back to text. */
export function parseExactly(text) {
  return JSON.parse(text, (_, value, { source }) => (typeof value === "number" ? JSON.rawJSON(source) : value));
}

const isLeaf = (value) => value === null || typeof value !== "object" || JSON.isRawJSON(value);

/** Indented, but with what is short, and any list of numbers, on one line. */
export function pretty(value, indent = "") {
  if (isLeaf(value)) return JSON.stringify(value);
  const isList = Array.isArray(value);
  const [open, close] = isList ? "[]" : "{}";
  const inner = `${indent}  `;
  const label = (key) => (isList ? "" : `${JSON.stringify(key)}: `);
  const items = Object.entries(value).map(([key, item]) => label(key) + pretty(item, inner));
  const line = open + items.join(", ") + close;
  if ((isList && value.every(isLeaf)) || inner.length + line.length <= WIDTH) return line;
  return `${open}\n${inner}${items.join(`,\n${inner}`)}\n${indent}${close}`;
}

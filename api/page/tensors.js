// Shows a tensor, a sequence or an absent optional. What is too long is cut, with a note that says so.

import { cutNote, element, firstOf } from "./dom.js";
import { tensorType } from "./format.js";

const MOST_ROWS = 16;
const MOST_COLUMNS = 16;
const VECTOR_COLUMNS = 5;
const MOST_ITEMS = 16;
const MOST_CHARACTERS = 200;

export function valueView(name, value) {
  const titled = (type, ...content) =>
    element("div.value", element("h3.code", name, " ", element("span.quiet", type)), content);
  if (value === null) return titled("absent");
  if (!value.sequence) return titled(tensorType(value), grid(value));
  const items = firstOf(value.sequence, MOST_ITEMS, "tensors", (item, place) => valueView(`[${place}]`, item));
  return titled(`sequence of ${value.sequence.length}`, items);
}

/** A row for each run of the last axis, under the index of its first element. A single row is wrapped. */
function grid({ dtype, shape, data: { values } }) {
  if (!values.length) return element("p.quiet", "No elements.");
  const isVector = values.length === (shape.at(-1) ?? 1);
  const width = isVector ? VECTOR_COLUMNS : shape.at(-1);
  const rows = Array.from({ length: Math.min(MOST_ROWS, Math.ceil(values.length / width)) }, (_, row) =>
    values.slice(row * width, row * width + Math.min(width, MOST_COLUMNS)),
  );
  const rowView = (cells, row) =>
    element(
      "tr",
      element("th", `[${indexOf(row * width, shape).join(", ")}]`),
      cells.map((cell) => element("td", dtype === "string" ? quoted(cell) : spelt(cell))),
      width > MOST_COLUMNS && element("td.quiet", "…"),
    );
  const shown = rows.flat().length;
  return [
    element("div.scrolls", element("table.code", rows.map(rowView))),
    shown < values.length && cutNote(shown, values.length, "elements"),
  ];
}

function indexOf(position, shape) {
  const strides = shape.map((_, axis) => shape.slice(axis + 1).reduce((a, b) => a * b, 1));
  return shape.map((length, axis) => Math.floor(position / strides[axis]) % length);
}

/** Integers beyond 2^53, NaN and the infinities are strings already. */
const spelt = (number) => (Object.is(number, -0) ? "-0" : String(number));

const quoted = (text) => JSON.stringify(text.slice(0, MOST_CHARACTERS)) + (text.length > MOST_CHARACTERS ? "…" : "");

// Quantities as text.

const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;

export function duration(milliseconds) {
  if (milliseconds >= 1000) return `${threeDigits(milliseconds / 1000)} s`;
  return milliseconds >= 1 ? `${threeDigits(milliseconds)} ms` : `${threeDigits(milliseconds * 1000)} µs`;
}

export function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log2(bytes || 1) / 10));
  return `${threeDigits(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

export const counted = (count, one, many = `${one}s`) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

export function tensorType({ dtype, shape }) {
  return (dtype ?? "?") + (shape ? `[${shape.map((length) => length ?? "?").join(", ")}]` : "");
}

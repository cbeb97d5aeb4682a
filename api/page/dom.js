// Builds elements. A string becomes a text node, and never markup.

/** `element("p.quiet", "Some ", element("b", "text"))`. Lists of children are flattened, and empty ones left out. */
export function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  return fill(made, ...children);
}

export function fill(parent, ...children) {
  parent.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return parent;
}

export const byId = (id) => document.getElementById(id);

/** `tone` is good, fair or bad. */
export const badge = (tone, text) => element(`span.badge.${tone}`, text);

export const problem = (error) => element("p.problem", error.message);

/** Shows the first `most` items, and says how many there are. */
export function firstOf(items, most, noun, show) {
  return [items.slice(0, most).map(show), items.length > most && cutNote(most, items.length, noun)];
}

export function cutNote(shown, total, noun) {
  return element("p.cut", `Showing ${shown.toLocaleString("en")} of ${total.toLocaleString("en")} ${noun}.`);
}

/** Returns a function that calls `show` only with a new value. Redrawing loses the focus and the selection. */
export function onChange(show) {
  let last;
  return (value) => {
    const text = JSON.stringify(value);
    if (text !== last) show(value);
    last = text;
  };
}

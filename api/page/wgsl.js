// Colours WGSL.

import { element } from "./dom.js";

const KEYWORDS = "alias break const continue continuing else enable fn for if let loop return struct switch var while";
const TOKEN = new RegExp(
  String.raw`(?<comment>//.*)|(?<keyword>@\w+|\b(?:${KEYWORDS.replaceAll(" ", "|")})\b)|(?<number>\b\d[\w.]*)`,
  "g",
);

export function highlighted(source) {
  const code = element("code");
  let end = 0;
  for (const { 0: token, index, groups } of source.matchAll(TOKEN)) {
    const kind = Object.keys(groups).find((name) => groups[name]);
    code.append(source.slice(end, index), element(`span.${kind}`, token));
    end = index + token.length;
  }
  code.append(source.slice(end));
  return code;
}

// Asks for the API key, and keeps it until the tab is closed.

import { element } from "./dom.js";

const STORED_AS = "shaderserve-key";
let asking = null;

export function keyHeaders() {
  const key = sessionStorage.getItem(STORED_AS);
  return key ? { Authorization: `Bearer ${key}` } : {};
}

/** Resolves once a key is entered. Calls that are refused together share one dialog. */
export function askForKey() {
  asking ??= new Promise(showDialog).then((key) => {
    sessionStorage.setItem(STORED_AS, key);
    asking = null;
  });
  return asking;
}

function showDialog(resolve) {
  const input = Object.assign(element("input"), {
    type: "password",
    autocomplete: "off",
    required: true,
    pattern: "[ -~\\xA0-\\xFF]+",
    title: "An HTTP header holds only Latin-1 characters.",
  });
  const form = element(
    "form",
    element("h2", "This server needs its API key"),
    sessionStorage.getItem(STORED_AS) && element("p.problem", "The server refused that key."),
    element("label", "API key", input),
    element("button.primary", "Continue"),
  );
  const dialog = element("dialog.key", form);
  dialog.ariaLabel = "Key needed";
  dialog.onclose = () => dialog.showModal(); // nothing works without it
  form.onsubmit = (event) => {
    event.preventDefault();
    dialog.remove();
    resolve(input.value);
  };
  document.body.append(dialog);
  dialog.showModal();
}

// Calls the server. Paths are relative to the page.

import { askForKey, keyHeaders } from "./key.js";

/** The response, whatever its status, once the key is accepted. */
export async function send(path, options = {}) {
  for (;;) {
    const headers = keyHeaders();
    const response = await fetch(path, { ...options, headers }).catch(() => {
      throw new Error("The server does not answer.");
    });
    if (response.status !== 401) return response;
    if (headers.Authorization === keyHeaders().Authorization) await askForKey();
  }
}

/** The text of a 200. Any other reply is thrown, with the server's own sentence. */
export async function getText(path, options) {
  const response = await send(path, options);
  if (response.ok) return response.text();
  const failure = await response.json().catch(() => ({}));
  throw new Error(failure.error ?? `The server answered with status ${response.status}.`);
}

export const getJson = async (path) => JSON.parse(await getText(path));

/** The body goes as it is: parsing it here would round 64-bit integers. */
export const post = (path, body) => getText(path, { method: "POST", body });

export const operatorPath = (op) => `ops/${encodeURIComponent(op)}`;

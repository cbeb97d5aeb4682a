// Starts Swagger UI on this server's schema.

import { problem } from "./dom.js";
import { keyHeaders } from "./key.js";
import { getJson } from "./server.js";

const reference = document.getElementById("reference");
document.documentElement.classList.toggle("dark-mode", matchMedia("(prefers-color-scheme: dark)").matches);

try {
  SwaggerUIBundle({
    domNode: reference,
    spec: await getJson("openapi.json"),
    validatorUrl: null, // the default is on another host
    tryItOutEnabled: true,
    displayRequestDuration: true,
    requestInterceptor: (request) => ({ ...request, headers: { ...request.headers, ...keyHeaders() } }),
    showMutatedRequest: false, // keeps the key off the screen
  });
} catch (error) {
  reference.replaceChildren(problem(error));
}

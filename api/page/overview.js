// Polls the server for its devices, models and latency.

import { badge, byId, element, fill, onChange } from "./dom.js";
import { size, tensorType } from "./format.js";
import { POLL_SECONDS, showLatency } from "./latency.js";
import { getJson, getText, send } from "./server.js";

export async function watchServer(offerModels) {
  const showState = onChange(([tone, text]) => fill(byId("state"), badge(tone, text)));
  const showDevices = onChange((devices) => fill(byId("devices"), devices.map(deviceView)));
  const showModels = onChange((models) => {
    fill(byId("models"), models.length ? models.map(modelView) : noModels());
    offerModels(models);
  });

  async function poll() {
    const health = await (await send("health")).json(); // a 503 lists the devices too
    const [{ models }, metrics] = await Promise.all([getJson("models"), getText("metrics")]);
    showState(health.status === "ok" ? ["good", "ready"] : ["bad", health.error]);
    showDevices(health.devices);
    showModels(models);
    showLatency(metrics);
  }

  for (;;) {
    if (!document.hidden) await poll().catch((error) => showState(["bad", error.message]));
    await new Promise((resolve) => setTimeout(resolve, POLL_SECONDS * 1000));
  }
}

function deviceView({ name, backend, driver, software, ready, bytes }) {
  return element(
    "li",
    element("div.line", element("b", name), software && badge("fair", "software"), !ready && badge("bad", "down")),
    element("p.quiet", [backend, driver, `${size(bytes)} held`].filter(Boolean).join(" · ")),
  );
}

function modelView({ name, inputs, outputs }) {
  const valueView = (value) => {
    const type = `${value.optional ? "optional " : ""}${value.sequence ? "sequence of " : ""}${tensorType(value)}`;
    return element("dd", value.name, " ", element("span.quiet", type));
  };
  const sides = [element("dt", "in"), inputs.map(valueView), element("dt", "out"), outputs.map(valueView)];
  return element("details", element("summary", element("b", name)), element("dl.interface.code", sides));
}

function noModels() {
  return element("p.quiet", "None. To serve some, start with ", element("code", "shaderserve serve models/"), ".");
}

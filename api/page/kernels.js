// The kernels of a run on one time axis. Each opens to show its WGSL.

import { element, firstOf } from "./dom.js";
import { counted, duration } from "./format.js";
import { highlighted } from "./wgsl.js";

const MOST_KERNELS = 500;

export function timeline(kernels) {
  if (!kernels.length) return element("p.quiet", "No kernel ran: this request needed no work on the GPU.");
  const total = kernels.reduce((sum, { milliseconds }) => sum + milliseconds, 0);
  let elapsed = 0;
  const rows = firstOf(kernels, MOST_KERNELS, "kernels", (kernel) => {
    const bar = element("span");
    bar.style.left = `${(100 * elapsed) / total}%`;
    bar.style.width = `${(100 * kernel.milliseconds) / total}%`;
    elapsed += kernel.milliseconds;
    return kernelView(kernel, bar, kernels.length === 1);
  });
  const summary = `${counted(kernels.length, "kernel")}, ${duration(total)} in all.`;
  return [rows, element("p.quiet", `${summary} On a software adapter, a kernel's first run includes its compile.`)];
}

function kernelView({ kernel, nodes, wgsl, grid, milliseconds }, bar, open) {
  const summary = element(
    "summary",
    element("span.name", element("b.code", kernel), " ", element("span.quiet", nodes.join(", "))),
    element("span.track", bar),
    element("span.time", duration(milliseconds)),
  );
  const view = element("details.kernel", summary);
  const showSource = () => {
    const facts = element("p.quiet", `Grid ${grid.join(" × ")} · ${nodes.join(", ")}`);
    view.append(facts, element("pre.scrolls.code", highlighted(wgsl)));
  };
  view.addEventListener("toggle", showSource, { once: true }); // a large model has megabytes of WGSL
  view.open = open;
  return view;
}

// Draws reports, with the scripts that the one-file report has. They load on first use.

import { h } from "./dom.js";

let loading;

function script(name) {
  return new Promise((onload, reject) => {
    const onerror = () => reject(new Error("The charts could not be loaded. Reload the page."));
    document.head.append(h("script", { src: `/charts/${name}`, onload, onerror }));
  });
}

export function loadCharts() {
  return (loading ??= script("plotly.js").then(() => script("report.js")));
}

/** A place for reports, which is freed when its page is left. */
export function reportPlace(signal) {
  const node = h("div.report");
  signal.addEventListener("abort", () => window.kelisimReport?.clear(node));
  loadCharts();
  const draw = async (report) => {
    await loadCharts();
    if (!signal.aborted) kelisimReport.draw(node, report);
  };
  return { node, draw };
}

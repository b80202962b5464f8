// Link to the model's report. A link cannot carry a key, so with one it leads to report.html,
// which asks this page to fetch the report.

import { getReport } from "./api.js";
import { byId } from "./elements.js";
import { watch } from "./state.js";

export function startReportLink() {
  watch(["model", "keys", "locked"], ({ model, keys, locked }) => {
    const [link, hasKey] = [byId("report"), keys.api || keys.admin];
    link.hidden = !model || Boolean(locked);
    link.href = hasKey ? "console/report.html" : "model/report";
    link.rel = hasKey ? "opener" : "";
  });
  addEventListener("message", async ({ origin, source, data }) => {
    if (origin !== location.origin || data !== "report") return;
    try {
      source.postMessage({ report: await getReport() }, { targetOrigin: origin });
    } catch (error) {
      source.postMessage({ failure: error.message }, { targetOrigin: origin });
    }
  });
}

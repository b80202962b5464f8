// Which model is served, and whether the service can be reached.

import { byId, show } from "./elements.js";
import { count } from "./numbers.js";
import { watch } from "./state.js";

export function startHeader() {
  watch(["model"], showModel);
  watch(["model", "outage", "locked"], showConnection);
}

/** @param {State} state */
function showModel({ model }) {
  const { name, model_version: version, classes, device } = model;
  if (byId("model-name").textContent) {
    show(byId("model-news"), `The service has loaded another model, ${version}.`);
  }
  document.title = `${name} · Demur`;
  show(byId("model-name"), name);
  show(
    byId("model-facts"),
    `${version} · ${count(classes.length)} classes · ${device.toUpperCase()}`,
  );
}

/** @param {State} state */
function showConnection({ model, outage, locked, keys }) {
  const status = outage ? "Unreachable" : locked ? "Locked" : "Connected";
  byId("connection").className = status.toLowerCase();
  show(byId("connection"), status);
  const stale = model ? " What you see may be out of date." : "";
  show(byId("outage"), outage && `No contact: ${outage}.${stale} Trying again.`);

  const wasHidden = byId("panels").hidden;
  byId("panels").hidden = !model || Boolean(locked);
  // The key's form had the focus, and is gone.
  if (wasHidden && keys.api) byId("promise-title").focus({ preventScroll: true });
}

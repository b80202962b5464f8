// Ask for keys, and keep them for as long as the tab lives.

import { byId, show } from "./elements.js";
import { state, update, watch } from "./state.js";
import { tabStorage } from "./storage.js";

export function startKeys() {
  for (const role of /** @type {const} */ (["api", "admin", "review"])) {
    const [form, field] = [byId(`${role}-key-form`), byId(`${role}-key`)];
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      const key = field.value.trim();
      field.value = "";
      show(form.querySelector(".refusal"));
      if (key) keepKeys({ ...state.keys, [role]: key });
    });
  }
  byId("forget-keys").addEventListener("click", () => {
    keepKeys({});
    location.reload(); // Which also takes what the key opened off the screen.
  });
  watch(["keys"], ({ keys }) => (byId("forget-keys").hidden = !Object.keys(keys).length));
  watch(["locked"], showGate);
  restoreKeys();
}

export function restoreKeys() {
  update({ keys: tabStorage.get("keys") ?? {} });
}

// Show the form for a role with the reason for a refusal, or hide it when there is none.
/** @param {"api" | "admin"} role */
export function askForKey(role, refusal) {
  const form = byId(`${role}-key-form`);
  form.hidden = !refusal;
  show(form.querySelector(".refusal"), refusal && explain(role, refusal));
}

function explain(role, refusal) {
  if (refusal.status === 403) return `Refused: ${refusal.message}.`;
  if (state.keys[role]) return "The service did not accept that key.";
  return role === "admin" ? "Exact figures and changes need the admin key." : "";
}

function showGate({ locked }) {
  const opens = locked && byId("gate").hidden;
  byId("gate").hidden = !locked;
  askForKey("api", locked);
  if (opens) byId("api-key").focus();
}

export function keepKeys(keys) {
  tabStorage.set("keys", keys);
  update({ keys });
}

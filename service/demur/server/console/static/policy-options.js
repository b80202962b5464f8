// The fields that go with every kind of policy: the audits, and the guard that acts on them.

import { html } from "./elements.js";
import { isCertified } from "./kinds.js";
import { BAD, numberField } from "./settings.js";

const AUDIT_RATE = {
  label: "Share of answers to audit",
  is_share: true,
  limits: { minimum: 0, maximum: 1 },
};

// Only what the user has changed is read, so that the service's defaults apply to the rest.
export function optionFields() {
  const audits = numberField(AUDIT_RATE);
  const guard = html("input", { type: "checkbox" });
  const words = "Guard: refer more when labels show a limit slipping";
  const choice = html("label", { class: "choice" }, guard, words);
  const edited = new Set();
  audits.element.addEventListener("input", () => edited.add("audit_rate"));
  guard.addEventListener("input", () => edited.add("guard"));

  return {
    elements: [audits.element, choice],
    isEdited: () => edited.size > 0,
    read() {
      const values = { audit_rate: audits.read(false), guard: guard.checked };
      if (values.audit_rate === BAD) return null;
      return Object.fromEntries([...edited].map((name) => [name, values[name]]));
    },
    /** @param {Api.PolicyState} shown The policy in force, or its preview. */
    follow({ policy }) {
      if (!edited.has("audit_rate")) audits.write(policy.audit_rate ?? 0);
      if (!edited.has("guard")) guard.checked = policy.guard ?? true;
      choice.hidden = !isCertified(policy);
    },
  };
}

// Preview the wanted policy by a dry run, and apply it unless the policy has changed meanwhile.

import { putPolicy, ServiceError } from "./api.js";
import { byId, html, show } from "./elements.js";
import { askForKey } from "./keys.js";
import { isCertified } from "./kinds.js";
import { readPolicy } from "./polling.js";
import { isComplete, rehearse } from "./proposal.js";
import { state, update, watch } from "./state.js";
import { describePolicy } from "./wording.js";

const STALE = 409;
// The service's refusals have shares as fractions, where the fields have percentages.
const FRACTION = /\b0\.\d/;

let known = null; // The identity of the policy that the user has been told of.
let refusal = null; // Of the tab's keys. No dry run is sent until there is another.
let rehearsing = false;
let applying = false;
let sent = null; // The last change, until it is known what became of it.

// An adaptive threshold and the promise change all the time, which is no change of policy.
const identity = ({ policy, effective }) => JSON.stringify([policy, effective.model_version]);

export function startPolicyChange() {
  byId("apply-form").addEventListener("submit", (event) => {
    event.preventDefault();
    if (canApply()) apply();
  });
  byId("discard").addEventListener("click", () => update({ wanted: null }));
  watch(["inForce"], noticeChange);
  watch(["wanted"], ({ wanted }) => {
    tell("");
    if (!isComplete(wanted) && !wanted?.isTyping) showPreview(null);
    refresh();
  });
  watch(["keys", "outage"], ({ outage }) => {
    if (outage) return;
    refusal = null;
    refresh();
  });
}

const isExact = () => Boolean(state.wanted) && state.preview?.wanted === state.wanted;
const canApply = () => isExact() && !applying && !refusal;

/** @param {State} state */
function noticeChange({ inForce, wanted }) {
  const isNews = known !== null && known !== identity(inForce);
  known = identity(inForce);
  if (!isNews) return;
  if (JSON.stringify(inForce.policy) === JSON.stringify(sent)) return showApplied(inForce);
  const next = wanted ? " Your preview now starts from it; check it before you apply." : "";
  tell(`The policy was changed elsewhere, and is now version ${inForce.version}.${next}`);
  showPreview(null);
  refresh();
}

// One dry run at a time, so that a drag sends its latest place and not each one that it passed.
async function refresh() {
  if (rehearsing || refusal || !isComplete(state.wanted) || isExact()) return showControls();
  rehearsing = true;
  showControls();
  const [{ wanted, inForce, keys }, base] = [state, known];
  const isCurrent = () => wanted === state.wanted && base === known && keys === state.keys;
  try {
    const reply = await rehearse(wanted, inForce.policy);
    if (isCurrent()) showPreview({ ...reply, wanted });
  } catch (error) {
    if (isCurrent()) showPreview(null, absorb("No preview", error));
  } finally {
    rehearsing = false;
  }
  if (isCurrent()) showControls();
  else refresh();
}

async function apply() {
  const { policy } = state.preview;
  const note = byId("note").value.trim() || null;
  [applying, sent] = [true, policy];
  showControls();
  try {
    const inForce = await putPolicy({
      ...policy,
      expected_version: state.inForce.version,
      author: "console",
      note,
    });
    showApplied(inForce);
  } catch (error) {
    if (error.status === STALE) {
      sent = null;
      await readPolicy();
      show(byId("policy-error"), "Not applied: somebody else changed the policy first.");
    } else {
      // Without a reply, or with a proxy's, the change may have been stored all the same.
      const isUnsure = error.status === null || error.status >= 500;
      show(byId("policy-error"), absorb(isUnsure ? "Not confirmed" : "Not applied", error));
      if (refusal) showPreview(null);
    }
  } finally {
    applying = false;
    showControls();
  }
}

function showApplied(inForce) {
  [known, sent] = [identity(inForce), null];
  byId("note").value = "";
  update({ wanted: null, preview: null, inForce });
  tell(`Applied as version ${inForce.version}: ${describePolicy(inForce.policy)}.`, "good");
}

// Returns the words for an error. A refused key has none, and brings up its form.
function absorb(outcome, error) {
  if (!(error instanceof ServiceError)) throw error;
  if (error.needsKey) refusal = error;
  return error.needsKey ? "" : `${outcome}: ${error.message}`;
}

function showPreview(preview, failure = "") {
  const hint = html("span", { class: "hint" }, " Shares here are fractions: 0.05 is 5%.");
  show(byId("preview-error"), failure, FRACTION.test(failure) && hint);
  update({ preview });
}

function tell(news, tone = "") {
  byId("policy-news").className = `notice ${tone}`;
  show(byId("policy-news"), news);
  show(byId("policy-error"));
}

function showControls() {
  const { wanted, inForce } = state;
  const focused = document.activeElement;
  // The key's form stays while a new key is tried, so that a typing error does not lose the focus.
  if (refusal || !wanted || isExact()) askForKey("admin", wanted && refusal);
  byId("apply-form").hidden = !wanted || !byId("admin-key-form").hidden;
  byId("effects").ariaBusy = rehearsing || wanted?.isTyping ? "true" : null;
  // Not `disabled`, which Tab would skip while a dry run is on its way.
  byId("apply").ariaDisabled = canApply() ? null : "true";
  show(
    byId("apply"),
    inForce && isCertified(inForce.policy) ? "Replace certified policy" : "Apply",
  );
  if (focused.closest("#policy-change form[hidden]")) byId("curve").focus({ preventScroll: true });
}

// Show the last trial's decision against its threshold.

import { byId, figure, html, show } from "./elements.js";
import { isThreshold } from "./kinds.js";
import { clamp, percent, score, scoresApart, UNKNOWN } from "./numbers.js";
import { update, watch } from "./state.js";
import { describeReason, describeWarning } from "./wording.js";

const TICKS = [0, 0.01, 0.05, 0.1, 0.25, 0.5, 1];

export function startDecision() {
  const ticks = TICKS.map((tick) => place(html("span", {}, String(tick)), tick));
  byId("scale-ticks").replaceChildren(...ticks);
  watch(["decision"], showDecision);
  watch(["decision", "inForce"], showAge);
  watch(["preview"], showPreview);
  watch(["model"], ({ model, decision }) => {
    show(byId("trial-error"));
    if (decision?.model_version !== model.model_version) update({ decision: null });
  });
}

// By the square root, since most scores and thresholds lie near zero.
function place(element, value) {
  element.style.setProperty("--at", `${100 * Math.sqrt(clamp(value, 0, 1))}cqw`);
  return element;
}

/** @param {State} state */
function showDecision({ decision }) {
  byId("decision").hidden = !decision;
  byId("no-decision").hidden = Boolean(decision);
  if (!decision) return show(byId("verdict"));
  const { abstained, prediction, candidates, warnings } = decision;
  byId("result").className = abstained ? "abstained" : "answered";
  byId("verdict").replaceChildren(
    html("strong", {}, abstained ? "Abstained" : `Answered: ${prediction}`),
    html("p", {}, describeReason(decision), decision.audit ? " It was drawn for audit." : ""),
  );
  showScale(decision);
  show(byId("warnings"), ...warnings.map(warningItem));
  byId("candidates").replaceChildren(...candidates.map(candidateItem));
  showScores(decision);
}

/** @param {Api.Decision} decision */
function showScale({ u_score: uScore, threshold, reason }) {
  // For any other reason, the U-Score had no say, and its dot might lie among the answers.
  byId("scale").hidden = !isThreshold(threshold) || ![null, "uncertain"].includes(reason);
  const [own, limit] = scoresApart(uScore, threshold);
  byId("scale").ariaLabel = `U-Score ${own} on a scale from 0 to 1, with the threshold at ${limit}`;
  for (const mark of [byId("scale-score"), byId("scale-dot")]) place(mark, uScore);
  for (const mark of [byId("scale-threshold"), byId("scale-answered")]) place(mark, threshold);
  show(byId("scale-score"), `U-Score ${own}`);
  show(byId("scale-threshold"), `Threshold ${limit}`);
}

/** @param {State} state */
function showPreview({ preview }) {
  const threshold = preview?.effective.threshold ?? null;
  for (const mark of [byId("scale-preview"), byId("scale-previewed")]) {
    place(mark, threshold).hidden = !isThreshold(threshold);
  }
  show(byId("scale-previewed"), `Preview ${score(threshold)}`);
}

/** @param {Api.Decision} decision */
function showScores({ u_score: uScore, mc_variance: variance }) {
  // With a finite U-Score, a null variance can only mean that there is no dropout.
  const absent = uScore === null ? "Not available" : "This model has no dropout";
  byId("scores").replaceChildren(
    figure("U-Score", score(uScore), "Chance that the best candidate is wrong"),
    variance === null
      ? figure("MC variance", UNKNOWN, absent)
      : figure("MC variance", score(variance), "Disagreement among dropout passes"),
  );
}

function warningItem(warning) {
  return html("li", {}, html("strong", {}, warning.field), ` ${describeWarning(warning)}.`);
}

function candidateItem({ label, probability }) {
  const bar = html("span", { class: "bar" });
  bar.style.setProperty("--share", percent(probability ?? 0));
  return html("li", {}, html("span", {}, label), bar, html("span", {}, percent(probability)));
}

/** @param {State} state */
function showAge({ decision, inForce }) {
  const version = decision?.policy_version;
  const isOld = version < inForce.version;
  show(
    byId("decision-age"),
    isOld && `Decided under policy ${version}, which is no longer in force.`,
  );
}

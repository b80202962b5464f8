// The latest live figures: whether the inputs have changed, and whether coverage is on target.

import { byId, figure, html, show } from "./elements.js";
import { kindOf } from "./kinds.js";
import { count, counted, moment, percent, percentInterval, UNKNOWN } from "./numbers.js";
import { watch } from "./state.js";
import { describeWarning } from "./wording.js";

const ENOUGH_DECISIONS = 30;
// The page judges every few seconds, so two would raise an alarm by chance too often.
const STANDARD_ERRORS = 3;

// The coverage that was asked for, unless the policy itself rules it out.
export function targetOf({ policy, effective }) {
  const isOutOfReach = effective.warnings.some(({ code }) => code === "target_unreachable");
  const isAsked = kindOf(policy) === "coverage" && !isOutOfReach;
  return isAsked ? policy.coverage : effective.expected_coverage;
}

export function startLive() {
  watch(["quality", "inForce"], (state) => {
    const traffic = state.quality?.traffic;
    const changes = traffic ? changesIn(traffic) : [];
    const notices = changes.map((words) => html("p", { class: "notice warn" }, words));
    show(byId("live-verdict"), ...notices, html("p", {}, judge(state, changes.length > 0)));
    show(byId("live-figures"), ...(traffic ? figures(state) : []));
    const forecast = traffic?.expected_error ?? null;
    show(
      byId("forecast"),
      forecast !== null &&
        `The model itself guesses that ${percent(forecast)} of these answers are wrong. That is no ` +
          "measurement: when traffic changes, the guess can be far too low. Only audits tell.",
    );
  });
}

// No figure is in these words or the verdict's, so that a screen reader speaks only of a change.
/** @param {Api.Traffic} traffic */
function changesIn({ has_drifted: hasDrifted, risen_warnings: risen }) {
  const fields = (risen ?? []).map((each) => `“${each.field}” ${describeWarning(each)}`);
  return [
    fields.length && `Warnings have risen: ${fields.sort().join("; ")}.`,
    hasDrifted &&
      "The scores have drifted from those of calibration, by more than chance explains.",
  ].filter(Boolean);
}

/** @type {(state: State, hasChanged: boolean) => string} */
function judge({ quality, inForce, model }, hasChanged) {
  if (!quality) return "Waiting for the service.";
  const { decisions, coverage, target_reachable: reachable } = quality.traffic;
  if (!decisions) return "No traffic yet. Coverage will appear with the first decision.";
  if (!reachable) {
    return "Out of reach: unfamiliar and always-reviewed inputs use up the abstentions.";
  }
  if (decisions < ENOUGH_DECISIONS) return "Too few decisions to compare with the target yet.";
  const target = targetOf(inForce);
  // The threshold comes from a sample too.
  const variance = target * (1 - target) * (1 / decisions + 1 / model.calibration_size);
  if (Math.abs(coverage - target) > STANDARD_ERRORS * Math.sqrt(variance)) {
    const cause = causeOf(quality.traffic, inForce.promise, target - coverage);
    return `${coverage < target ? "Below" : "Above"} target. ${cause}`;
  }
  if (hasChanged || ["tightened", "broken"].includes(inForce.promise?.state)) {
    return "Coverage is as expected, but that does not show that the answers are right.";
  }
  return "On target for coverage, within what chance explains.";
}

/** @type {(traffic: Api.Traffic, promise: Api.Promise, shortfall: number) => string} */
function causeOf(traffic, promise, shortfall) {
  const explains = (share) => shortfall > 0 && share > shortfall / 3;
  if (explains(promise?.held_back)) return "The guard refers more than the certified rule.";
  if (explains(traffic.unfamiliar)) {
    return "Many inputs are unlike the training data, and no policy answers those.";
  }
  if (traffic.under_earlier_policy / traffic.decisions > Math.abs(shortfall)) {
    return "Decisions under an earlier policy count until new ones replace them.";
  }
  return "The traffic may differ from the calibration cases.";
}

/** @param {State} state */
function figures({ quality, inForce }) {
  const { decisions, coverage, drift, has_drifted: hasDrifted } = quality.traffic;
  const chance = `From 0 to 1, ${hasDrifted ? "beyond" : "within"} chance`;
  return [
    figure("Coverage", percent(coverage), `Of the last ${counted(decisions, "decision")}`),
    figure("Target", percent(targetOf(inForce)), `Under policy ${inForce.version}`),
    figure("Audited error", ...describeAudits(quality, inForce.policy)),
    figure("Drift", drift?.toFixed(2) ?? UNKNOWN, drift === null ? "Too few decisions" : chance),
  ];
}

/** @type {(quality: Api.Quality, policy: Api.Policy) => [value: string, remark: string]} */
function describeAudits({ audited, counted_at: countedAt }, policy) {
  if (!countedAt) return [UNKNOWN, "Still being counted"];
  // A large log is counted only now and then.
  const asOf = `as counted at ${moment(countedAt, { timeStyle: "short" })}`;
  if (!audited.labelled) {
    if (!policy.audit_rate) return [UNKNOWN, "Audits are off"];
    return [UNKNOWN, `${count(audited.pending)} await a label, ${asOf}`];
  }
  const overdue = audited.overdue ? ` and ${count(audited.overdue)} overdue` : "";
  const assisted = audited.assisted ? `; ${count(audited.assisted)} saw the model's guess` : "";
  const basis = `${count(audited.labelled)} labelled${overdue} under this policy, ${asOf}${assisted}`;
  const range = percentInterval(audited.lower, audited.upper);
  // The labels that came may be the wrong answers alone, so only the interval is known.
  if (audited.overdue) return [range, `From ${basis}`];
  return [percent(audited.error), `${range}, from ${basis}`];
}

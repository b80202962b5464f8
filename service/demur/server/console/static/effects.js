// What the policy in force and the previewed one do, side by side and in words.

import { byId, html, show } from "./elements.js";
import { isCertified, isThreshold } from "./kinds.js";
import { amount, count, percent, percentBound, score, UNKNOWN } from "./numbers.js";
import { askedCoverage, estimate, isComplete, NOTABLE_GAP } from "./proposal.js";
import { watch } from "./state.js";
import { TARGETS } from "./targets.js";
import { describePolicy } from "./wording.js";

const NOT_ADAPTIVE =
  "The threshold will stop adapting to traffic, which this kind of policy cannot do.";

// A name, the cell for an effect, and for some rows whether they apply to an effect.
/** @type {[string, (each: Api.Effective, daily: number) => string, ((each) => boolean)?][]} */
const ROWS = [
  ["Coverage", (effective) => percent(effective.expected_coverage)],
  ["Error", (effective) => percent(effective.expected_error, 2)],
  ["Error bound", (effective) => percentBound(effective.error_bound, 2)],
  ["Threshold", thresholdCell, (effective) => isThreshold(effective.threshold)],
  ["Cost per input", costCell, (effective) => effective.expected_cost !== null],
  ["Referrals a day", referralsCell],
];

export function startEffects() {
  watch(["inForce"], ({ inForce: { version, policy, effective } }) => {
    show(
      byId("policy-summary"),
      `Version ${version} is in force: ${describePolicy(policy)}.`,
      isCertified(policy) &&
        !effective.certified &&
        " The certificate does not hold for this traffic.",
    );
    const { warnings } = effective;
    const isClassMissed = warnings.some(({ code }) => code === "class_missed");
    const notices = warnings.map(({ message }) => warning(message));
    show(byId("policy-warnings"), ...notices, isClassMissed && remedy());
  });
  watch(["inForce", "wanted", "preview", "quality"], showTable);
  watch(["inForce", "wanted", "preview"], showConsequences);
}

const warning = (words) => html("p", { class: "notice warn" }, words);

// The service's own advice is a command for the terminal.
function remedy() {
  const byClass = Object.values(TARGETS).filter((kind) => kind.settings.some((s) => s.per_class));
  const titles = byClass.map(({ title }) => `“${title}”`).join(" or ");
  const advice = `To protect a class from this page, choose ${titles} below.`;
  return html("p", { class: "quiet" }, advice);
}

function thresholdCell({ threshold }) {
  return threshold === null || isThreshold(threshold) ? score(threshold) : "None";
}

function costCell({ expected_cost: cost }) {
  return cost === null ? UNKNOWN : amount(cost, 3);
}

function referralsCell({ expected_coverage: coverage }, daily) {
  return daily === null ? UNKNOWN : roughly(daily * (1 - coverage));
}

// The rate of traffic is an estimate, whose later digits would only flicker.
const roughly = (number) => count(Math.round(Number(number.toPrecision(3))));

/** @param {State} state */
function showTable({ model, inForce, wanted, preview, quality }) {
  const daily = quality?.traffic.decisions_per_day ?? null;
  const asked = askedCoverage(wanted);
  const isOnCurve = asked !== null && TARGETS[wanted.kind].on_curve;
  const rough = isOnCurve && !preview ? estimate(asked, model.risk_coverage) : null;
  const previewed = (write) => {
    if (preview) return write(preview.effective, daily);
    return rough && write(rough, daily) !== UNKNOWN ? `≈ ${write(rough, daily)}` : UNKNOWN;
  };
  const effects = [inForce, preview].filter(Boolean).map((each) => each.effective);
  const relevant = ROWS.filter(([, , applies]) => !applies || effects.some(applies));
  const rows = relevant.map(([name, write]) => {
    const texts = [write(inForce.effective, daily), previewed(write)];
    const cells = texts.map((text) => html("td", {}, text));
    return html("tr", {}, html("th", { scope: "row" }, name), ...cells);
  });
  show(byId("effect-rows"), ...rows);
  show(
    byId("referrals-note"),
    daily === null
      ? "Referrals a day appear once there is traffic."
      : `Referrals are at the recent rate of ${roughly(daily)} inputs a day.`,
  );
}

/** @param {State} state */
function showConsequences({ inForce, wanted, preview }) {
  if (!preview) {
    const isUnfinished = wanted && !isComplete(wanted);
    const prompt = html("p", {}, "Complete the fields to see a preview.");
    return show(byId("consequences"), isUnfinished && prompt);
  }
  const { expected_coverage: coverage, expected_error: error, warnings } = preview.effective;
  const figures = `Coverage ${percent(coverage)}, error ${percent(error, 2)}.`;
  show(
    byId("consequences"),
    html(
      "p",
      {},
      html("strong", {}, "Preview: "),
      `${describePolicy(preview.policy)}. `,
      html("span", { class: "spoken" }, `${figures} `),
      describeGap(preview),
    ),
    ...warnings.map(({ message }) => warning(message)),
    inForce.policy.adaptive && !preview.policy.adaptive && warning(NOT_ADAPTIVE),
  );
}

// Why the coverage is not the one that the user picked or typed.
function describeGap({ wanted, effective: { expected_coverage: reached, certified, warnings } }) {
  const asked = askedCoverage(wanted);
  if (asked === null || Math.abs(reached - asked) < NOTABLE_GAP) return "";
  if (!TARGETS[wanted.kind].on_curve) return `It reaches ${percent(reached)}. `;
  if (reached < asked) {
    const isExplained = warnings.some(({ code }) => code === "target_unreachable");
    const cause = isExplained ? "" : ": the rest is unfamiliar or always reviewed";
    return `It reaches only ${percent(reached)}${cause}. `;
  }
  const cause = certified
    ? "the most that meets this limit"
    : "as tied scores are answered together";
  return `It reaches ${percent(reached)}, ${cause}. `;
}

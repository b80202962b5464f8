// Decisions and policies, in words.

import { isCertified, isPicked, isThreshold, kindOf, targetsOf, valueAt } from "./kinds.js";
import { amount, count, exactPercent, scoresApart } from "./numbers.js";
import { TARGETS } from "./targets.js";

const DEFAULT_CONFIDENCE_LEVEL = 0.95;
const PLACEHOLDER = /\{([\w.]+)(:%)?\}/g;
const OPTIONAL_PART = /\[([^\]]*)\]/g;
const MOST_LISTED = 6;

const WARNINGS = {
  unseen_category: "has a value that training never saw",
  unseen_missing: "is missing, which it never was in training",
  unusual_value: "is outside what training saw",
  low_contrast: "uses few of the grey levels that the model tells apart",
  truncated: "is longer than the model reads",
  empty_text: "is empty",
  out_of_range: "is far outside the training range",
};

export const describeWarning = ({ code }) => WARNINGS[code] ?? code;

export const confidenceOf = (policy) =>
  exactPercent(policy.confidence_level ?? DEFAULT_CONFIDENCE_LEVEL);

/** @param {Api.Decision} decision */
export function describeReason({ reason, prediction, u_score: uScore, threshold, candidates }) {
  const [own, limit] = scoresApart(uScore, threshold);
  const likeliest = candidates[0].label;
  switch (reason) {
    case null:
      if (prediction !== likeliest) {
        return `“${likeliest}” is likelier, but this answer is expected to cost the least.`;
      }
      if (!isThreshold(threshold)) return "The policy finds no reason to refer it.";
      return `Its U-Score, ${own}, is within the threshold of ${limit}.`;
    case "uncertain":
      if (threshold < 0) return "The policy answers nothing.";
      if (!isThreshold(threshold)) return "A review is expected to cost less than any answer.";
      return `Too uncertain: its U-Score, ${own}, is above the threshold of ${limit}.`;
    case "possible_miss":
      return `A possible miss: “${likeliest}” is likeliest, but a protected class is too likely to rule out.`;
    case "guarded":
      return "The certified rule would answer it, but recent labels have made the guard refer more.";
    case "unfamiliar":
      return "The input is unlike the training data, so no policy would answer it.";
    case "always_review":
      // Without a threshold, the label withheld may be the cheapest and not the likeliest.
      if (!isThreshold(threshold)) return "Its answer would be a label that is always reviewed.";
      return `The policy sends every prediction of “${likeliest}” to review.`;
    case "invalid_score":
      return "The model gave a score that is not a finite number.";
    default:
      return `The service gives the reason “${reason}”.`;
  }
}

// The policy's own kind comes last, and says what holds for the targets beside it too.
function describeTarget(policy) {
  const values = { confidence_level: DEFAULT_CONFIDENCE_LEVEL, ...policy };
  const kind = kindOf(policy);
  const others = targetsOf(policy).filter((other) => other !== kind);
  const beside = others.map((other) => {
    const { wording, wording_beside: wordingBeside } = TARGETS[other];
    return fill(wordingBeside ?? wording, values, { [other]: policy[other] });
  });
  return [...beside, fill(TARGETS[kind].wording, values, values)].join(" and ");
}

// An optional part stays if `optional` has its values. Labels go in last, since they are data.
function fill(wording, values, optional) {
  const hasValues = (part) =>
    [...part.matchAll(PLACEHOLDER)].every(([, path]) => valueAt(optional, path) !== undefined);
  return wording
    .replace(OPTIONAL_PART, (_, part) => (hasValues(part) ? part : ""))
    .replace(PLACEHOLDER, (_, path, isShare) => {
      const [value, write] = [valueAt(values, path), isShare ? exactPercent : amount];
      if (typeof value !== "object") return write(value);
      return listing(Object.entries(value).map(([label, each]) => `${write(each)} for “${label}”`));
    });
}

function listing(items) {
  const rest = items.length - MOST_LISTED;
  const listed = rest > 1 ? [...items.slice(0, MOST_LISTED), `${count(rest)} more`] : items;
  return new Intl.ListFormat("en-GB").format(listed);
}

/** @param {Api.Policy} policy */
export function describePolicy(policy) {
  const reviewed = policy.always_review?.map((label) => `“${label}”`).join(", ");
  const proviso = isPicked(policy) ? " by the curve's band" : "";
  const parts = [
    describeTarget(policy) + proviso,
    policy.adaptive && "move the threshold to hold that",
    reviewed && `always review ${reviewed}`,
    policy.audit_rate && `audit ${exactPercent(policy.audit_rate)} of answers`,
    isCertified(policy) && policy.guard === false && "keep the guard off",
  ];
  return parts.filter(Boolean).join("; ");
}

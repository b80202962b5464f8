// The reviewers' backlog, each one's pace and agreement, and the classes that they confuse.

import { byId, html, show } from "./elements.js";
import { count, counted, moment, percent, UNKNOWN } from "./numbers.js";
import { watch } from "./state.js";

const COMPARED =
  "The time is the median. Agreement is on the cases that another person labelled too.";
const NOT_COMPARED =
  "No case has had two reviewers yet. Set DEMUR_SECOND_OPINION on the service to measure agreement.";

export function startReviewers() {
  watch(["quality"], showReviewers);
}

/** @param {State} state */
function showReviewers({ quality, keys }) {
  if (!quality) return;
  const { backlog, reviewers, confusions } = quality;
  show(byId("backlog"), describeBacklog(backlog));
  const form = byId("review-key-form");
  form.hidden = Boolean(reviewers) || !backlog;
  show(form.querySelector(".refusal"), keys.review && "That key does not show the reviewers.");

  byId("reviewer-tables").hidden = !reviewers?.length;
  if (!reviewers?.length) return;
  show(byId("reviewer-rows"), ...reviewers.map(reviewerRow));
  show(byId("agreement-note"), reviewers.some((each) => each.compared) ? COMPARED : NOT_COMPARED);
  byId("confusions").hidden = !confusions.length;
  const pairs = confusions.map(({ labels: [a, b], cases }) =>
    row(`“${a}” and “${b}”`, count(cases)),
  );
  show(byId("confusion-rows"), ...pairs);
}

/** @param {Api.Backlog} backlog */
function describeBacklog(backlog) {
  if (!backlog) return "The cases that await a reviewer have not been counted.";
  const { cases, oldest, expired, lost, is_full: isFull } = backlog;
  return [
    cases
      ? `Waiting: ${counted(cases, "case")}, the oldest since ${moment(oldest)}.`
      : "No case is waiting.",
    expired && `Expired without a label: ${count(expired)}.`,
    lost && `Lost: ${count(lost)}.`,
    isFull && "The store of inputs is full, so new cases come without theirs.",
  ]
    .filter(Boolean)
    .join(" ");
}

/** @param {Api.Reviewer} reviewer */
function reviewerRow({ reviewer, labels, seconds_per_label: seconds, compared, agreement }) {
  const pace = seconds === null ? UNKNOWN : `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  const agrees = compared ? `${percent(agreement, 0)} of ${count(compared)}` : UNKNOWN;
  return row(reviewer, count(labels), pace, agrees);
}

const row = (heading, ...cells) =>
  html(
    "tr",
    {},
    html("th", { scope: "row" }, heading),
    ...cells.map((cell) => html("td", {}, cell)),
  );

// What the model made of the case. It is fetched only on request, since people follow a guess.

import { askAsReviewer, postAsReviewer } from "./api.js";
import { byId, html, show } from "./elements.js";
import { counted, percent } from "./numbers.js";
import { markParts } from "./review-input.js";
import { state, watch } from "./state.js";
import { describeWarning } from "./wording.js";

const MOST_PARTS = 5;
const LEAST_EFFECT = 0.005;
const REASONS = {
  uncertain: "The model was not sure enough to answer by itself.",
  possible_miss: "It may belong to a class that must not be missed.",
  guarded: "The model has been wrong more often of late, so more cases go to people.",
  unfamiliar: "It is unlike the cases that the model learned from.",
  always_review: "A person always checks this answer.",
  invalid_score: "The model could make nothing of it.",
};

export function startHelp() {
  byId("ask-guess").addEventListener("click", askGuess);
  byId("ask-why").addEventListener("click", askWhy);
  watch(["current"], ({ current }) => {
    const reminder = "You have seen the guess for this case, and your label will say so.";
    show(byId("guess"), current?.assisted && html("p", { class: "quiet" }, reminder));
    show(byId("why"));
  });
}

export function askGuess() {
  const ask = ({ decision_id }) =>
    postAsReviewer("review/guess", { reviewer: state.reviewer, decision_id });
  return reveal(byId("guess"), ask, guessOf);
}

// Only after the guess, since that is what the service records.
export async function askWhy() {
  const ask = ({ decision_id: id }) => askAsReviewer(`decisions/${id}/explanation`);
  if (await askGuess()) reveal(byId("why"), ask, explanationOf);
}

// Returns whether the reply is on the screen.
async function reveal(host, ask, describe) {
  const { current } = state;
  if (!current) return false;
  if (!host.textContent) show(host, html("p", { class: "quiet" }, "Asking…"));
  host.scrollIntoView({ block: "nearest" });
  const reply = await ask(current).catch((error) => error);
  if (state.current !== current) return false;
  const hasFailed = reply instanceof Error;
  show(host, ...(hasFailed ? [warning(`Not available: ${reply.message}.`)] : describe(reply)));
  host.scrollIntoView({ block: "nearest" });
  return !hasFailed;
}

const warning = (words) => html("p", { class: "notice warn" }, words);

/** @param {Api.Guess} guess */
function guessOf({ candidates, reason, warnings }) {
  const cause = reason
    ? (REASONS[reason] ?? "The model left this case to a person.")
    : "The model answered this case. A few of its answers are checked at random.";
  return [
    html("h3", {}, "The model's guess"),
    listOf(candidates.map(({ label, probability }) => [label, percent(probability, 0)])),
    html("p", {}, cause),
    ...warnings.map((each) => warning(`“${each.field}” ${describeWarning(each)}.`)),
  ];
}

/** @param {Api.Explanation} explanation */
function explanationOf({ parts }) {
  const weighty = parts.filter(({ effect }) => effect >= LEAST_EFFECT).slice(0, MOST_PARTS);
  if (!weighty.length) return [html("p", {}, "No one part of the input decides the guess.")];
  markParts(weighty);
  const falls = weighty.map(({ part, effect }) => [
    part,
    `${counted(Math.round(100 * effect), "point")} less sure`,
  ]);
  return [html("h3", {}, "Without this part, the model would be"), listOf(falls)];
}

function listOf(pairs) {
  const item = ([name, figure]) => html("li", {}, html("bdi", {}, name), html("span", {}, figure));
  return html("ol", {}, ...pairs.map(item));
}

// Whether the audits bear out the rates that the policy names. It leads the page.

import { byId, figure, html, show } from "./elements.js";
import { counted, exactPercent, moment, percent, percentInterval } from "./numbers.js";
import { drawAxes, roundRange } from "./plot.js";
import { state, watch } from "./state.js";

const STATES = {
  holding: { title: "The promise is holding", tone: "good" },
  unwatched: { title: "The promise is unwatched", tone: "" },
  tightened: { title: "The guard has tightened", tone: "warn" },
  broken: { title: "The promise is broken", tone: "bad" },
};
const NO_PROMISE =
  "This policy names no rate of error or of misses. To have one certified and watched, choose a " +
  "certified kind of policy below.";
const DAY_MS = 86_400_000;

export function startPromise() {
  watch(["inForce"], showPromise);
  new ResizeObserver(drawHistories).observe(byId("promise"));
}

/** @param {State} state */
function showPromise({ inForce: { policy, promise } }) {
  const { title, tone } = STATES[promise?.state] ?? { title: "No promise", tone: "" };
  byId("promise").className = `card ${tone}`;
  show(byId("promise-title"), title);
  const pieces = (promise?.note ?? NO_PROMISE).split("`");
  show(byId("promise-note"), ...pieces.map((text, at) => (at % 2 ? html("code", {}, text) : text)));
  show(byId("promise-facts"), promise && describeFacts(promise, policy));
  show(byId("promise-targets"), ...(promise?.targets ?? []).map(targetPanel));
  drawHistories();
}

/** @type {(promise: Api.Promise, policy: Api.Policy) => string} */
function describeFacts(promise, policy) {
  let guard = "The guard is on, and holds nothing back.";
  if (policy.guard === false) guard = "The guard is off.";
  else if (promise.held_back)
    guard = `The guard holds back ${percent(promise.held_back)} of inputs.`;
  return [
    `In this state since ${moment(promise.since)}.`,
    `Certified on ${counted(promise.certified_cases, "case")} (${moment(promise.certified_at)}).`,
    guard,
    promise.audit_rate
      ? `${percent(promise.audit_rate)} of answers are audited.`
      : "Audits are off.",
  ].join(" ");
}

/** @param {Api.PromisedTarget} target */
function targetPanel({ label, limit, audits, audited, lower, upper, alarm, history }) {
  const name = label === null ? "Error" : `Misses of “${label}”`;
  const referrals = label === null ? "" : " and the labelled referrals";
  const basis =
    lower === null
      ? "No labels to go by yet"
      : `${percentInterval(lower, upper)}, from ${counted(audits, "audit")}${referrals}`;
  const figures = html(
    "dl",
    { class: "figures" },
    figure("Limit", exactPercent(limit), alarm ? "The labels contradict it" : ""),
    figure("Audited lately", percent(audited), basis),
  );
  const chart = html("div", { class: "plot", role: "img", "aria-label": `${name} over time` });
  const attributes = alarm ? { class: "alarm" } : {};
  return html("div", attributes, html("h3", {}, name), figures, history.length ? chart : "");
}

function drawHistories() {
  for (const [place, { history, limit }] of (state.inForce?.promise?.targets ?? []).entries()) {
    const host = byId("promise-targets").children[place].querySelector(".plot");
    if (host?.clientWidth) drawHistory(host, history, limit);
  }
}

// The spans lie at even steps, since audits come in bursts and would crowd an axis of time.
/** @type {(host: Element, history: Api.AuditedSpan[], limit: number) => void} */
function drawHistory(host, history, limit) {
  const last = history.length - 1;
  const isLong = Date.now() - Date.parse(history[0].time) > DAY_MS;
  const label = (at) =>
    moment(history[at].time, isLong ? { month: "short", day: "numeric" } : { timeStyle: "short" });
  const ticks = [...new Set([0, Math.floor(last / 2), last])];
  // The interval is wide where labels are few, and would flatten the rest.
  const highest = Math.min(1, Math.max(2 * limit, ...history.map((span) => 1.2 * span.audited)));
  const plot = drawAxes(
    host,
    { low: -0.5, high: last + 0.5, ticks, label },
    {
      ...roundRange(0, highest),
      title: "Audited, with its 95% interval; the limit is dashed",
      label: exactPercent,
    },
  );
  const steps = (name) =>
    history.flatMap((span, at) => [-0.5, 0.5].map((side) => [at + side, span[name]]));
  plot.area("band", [...steps("lower"), ...steps("upper").reverse()]);
  plot.line(
    "target",
    [-0.5, last + 0.5].map((at) => [at, limit]),
  );
  plot.line(
    "error",
    history.map((span, at) => [at, span.audited]),
  );
  for (const [at, span] of history.entries()) plot.dot("error", at, span.audited, 3.5);
}

// The review page: signing in, what is on the desk, and the keyboard.

import { askAsReviewer } from "./api.js";
import { byId, html, onSingleClick, show } from "./elements.js";
import { keepKeys, restoreKeys } from "./keys.js";
import { count, counted, moment } from "./numbers.js";
import { classOnKey, startClasses } from "./review-classes.js";
import { askGuess, askWhy, startHelp } from "./review-help.js";
import { startInput, zoomBy } from "./review-input.js";
import { allUnsaved } from "./review-outbox.js";
import { label, nameOf, resume, skip, startQueue, undo } from "./review-queue.js";
import { state, update, watch } from "./state.js";
import { tabStorage } from "./storage.js";

const RETRY_MS = 2000;

// No letter is a shortcut, so that any letter can begin a search.
const SHORTCUTS = {
  ArrowRight: skip,
  "?": askGuess,
  "!": askWhy,
  "#": () => byId("note").focus(),
  "/": () => byId("search").focus(),
  "+": () => zoomBy(2),
  "=": () => zoomBy(2),
  "-": () => zoomBy(1 / 2),
};

function startGate() {
  byId("gate").addEventListener("submit", (event) => {
    event.preventDefault();
    const key = byId("key").value.trim();
    byId("key").value = "";
    if (key) keepKeys({ review: key });
    tabStorage.set("reviewer", byId("name").value.trim());
    signIn();
  });
  byId("sign-out").addEventListener("click", () => {
    keepKeys({});
    tabStorage.remove("reviewer");
    location.reload();
  });
  watch(["reviewer", "locked"], showGate);
}

// A signing-in proxy's name comes first, and the page asks for one only where there is none.
async function signIn() {
  try {
    const { reviewer: named } = await askAsReviewer("review/reviewer");
    const reviewer = named ?? tabStorage.get("reviewer") ?? "";
    update({ reviewer, isNamedByProxy: Boolean(named), locked: null, outage: null });
    if (reviewer) resume();
  } catch (error) {
    update({ outage: error.needsKey ? null : error.message });
    if (!error.needsKey) setTimeout(signIn, RETRY_MS);
  }
}

/** @param {State} state */
function showGate({ reviewer, isNamedByProxy, locked, keys }) {
  const isOpen = Boolean(reviewer) && !locked;
  byId("gate").hidden = isOpen;
  byId("desk").hidden = byId("signed-in").hidden = !isOpen;
  byId("key-field").hidden = !locked;
  byId("sign-out").hidden = isNamedByProxy && !keys.review;
  const waiting = [...new Set(allUnsaved().map(({ feedback }) => feedback.reviewer))];
  const reminder = (name) => `Labels by ${name} are not saved yet. Start under that name. `;
  show(byId("waiting"), ...waiting.map(reminder));
  byId("name").value ||= reviewer || tabStorage.get("reviewer") || (waiting[0] ?? "");
  show(byId("reviewer"), reviewer);
  show(byId("refusal"), locked && describeRefusal(locked, keys));
  byId(isOpen ? "case" : locked && byId("name").value ? "key" : "name").focus({
    preventScroll: true,
  });
}

function describeRefusal(refusal, keys) {
  if (refusal.status === 403) return `Refused: ${refusal.message}.`;
  return keys.review
    ? "The service did not accept that key."
    : "This service needs the review key.";
}

/** @param {State} state */
function showCase({ current, remaining, pause, isFetching }) {
  for (const part of [byId("choosing"), byId("skip"), byId("help")]) part.hidden = !current;
  byId("resume").hidden = !pause;
  let heading = ["All done", "New cases will appear here as they come."];
  if (current) heading = [`Case ${nameOf(current)}`, moment(current.time)];
  else if (pause) heading = ["Paused", pause];
  else if (isFetching) heading = ["Loading…", ""];
  else if (remaining) {
    heading = [
      "Nothing for you just now",
      "The rest are with other reviewers, or you skipped them.",
    ];
  }
  show(byId("case-title"), heading[0]);
  show(byId("case-time"), heading[1]);
}

/** @param {State} state */
function showProgress({ remaining, labelled, unsaved, lastAct }) {
  const pending = new Set(unsaved.map(({ feedback }) => feedback.decision_id));
  const saved = labelled.filter(({ feedback }) => !pending.has(feedback.decision_id)).length;
  const done = saved ? ` · ${count(saved)} done by you` : "";
  show(byId("progress"), remaining !== null && `${count(remaining)} left${done}`);
  show(byId("last"), lastAct);
  byId("undo").ariaDisabled = String(!labelled.length);
  show(
    byId("unsaved"),
    unsaved.length && html("strong", {}, `${counted(unsaved.length, "change")} not saved yet: `),
    unsaved.length && `${unsaved.map(({ title }) => title).join("; ")}. `,
    unsaved.length && "This browser keeps trying, also when you next open the page.",
  );
}

/** @param {State} state */
function showFaults({ outage, refused }) {
  show(byId("outage"), outage && `No contact: ${outage}. Trying again.`);
  const dismiss = html("button", { type: "button", class: "link" }, "Dismiss");
  dismiss.addEventListener("click", () => update({ refused: [] }));
  show(byId("refused"), ...refused.map((words) => html("p", {}, words)), refused.length && dismiss);
}

function onKey(event) {
  const { key, target } = event;
  if (byId("desk").hidden || event.isComposing) return;
  const isTyping = target.matches("input");
  // AltGr, which some layouts need for these signs, reads as Ctrl and Alt together.
  if (event.metaKey || event.ctrlKey !== event.altKey) {
    const isUndo = key.toLowerCase() === "z" && !event.shiftKey && !event.altKey;
    if (isUndo && !(isTyping && target.value)) act(event, undo);
  } else if (isTyping) {
    if (key === "Escape" || (key === "Enter" && target.id === "note")) byId("case").focus();
  } else if (key.startsWith("Arrow") && target.matches(".frame")) {
    // They move a zoomed picture.
  } else if (key in SHORTCUTS) {
    act(event, SHORTCUTS[key]);
  } else if (classOnKey(key) !== undefined) {
    act(event, () => label(classOnKey(key)));
  } else if (/^\S$/u.test(key)) {
    byId("search").focus(); // And the key goes there.
  }
}

// A key that is held down must not label case after case.
function act(event, action) {
  event.preventDefault();
  if (!event.repeat) action();
}

startGate();
startInput();
startClasses();
startHelp();
startQueue();
watch(["current", "remaining", "pause", "isFetching"], showCase);
watch(["remaining", "labelled", "unsaved", "lastAct"], showProgress);
watch(["outage", "refused"], showFaults);
watch(["target"], ({ target }) =>
  show(byId("question"), `What is its ${target ? `“${target}”` : "class"}?`),
);
onSingleClick(byId("undo"), undo);
onSingleClick(byId("skip"), skip);
onSingleClick(byId("resume"), resume);
document.addEventListener("keydown", onKey);
addEventListener("beforeunload", (event) => state.unsaved.length && event.preventDefault());

restoreKeys();
signIn();

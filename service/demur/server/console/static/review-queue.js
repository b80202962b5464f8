// The reviewer's cases. The next is loaded ahead, so it shows while the last label is on its way.
//
// Only the reviewer's own act puts one case in the place of another, and it does so at once. A key
// therefore always falls on the case that they see.

import { askAsReviewer, postAsReviewer, ServiceError } from "./api.js";
import { repeat } from "./polling.js";
import { enqueue, sendUnsaved } from "./review-outbox.js";
import { state, update } from "./state.js";
import { tabStorage } from "./storage.js";

const MOST_HELD = 10;
const RENEW_MS = 60_000;
// The service frees a case five minutes after the last renewal, as when a laptop sleeps.
const CLAIM_MS = 4 * 60_000;
const IDLE_MS = 15 * 60_000;

let held = []; // The case on the screen, and those after it.
let classes = []; // The latest. They are shown with the next case, so no button moves under a hand.
const skips = [];
let isStale = true; // Whether the reviewer has acted since the service was last asked.
let [renewedAt, activeAt] = [0, 0];

const keepInStep = repeat(step, 0);

export const nameOf = ({ id, decision_id: decisionId }) => id ?? decisionId.slice(-8);
export const noteSlot = ({ decision_id: decisionId }) => `note ${decisionId}`;

export function startQueue() {
  for (const type of ["keydown", "pointerdown"]) {
    document.addEventListener(type, () => (activeAt = Date.now()));
  }
}

export function resume() {
  activeAt = Date.now();
  present({ pause: null });
}

export function label(name) {
  const taken = take();
  if (!taken) return;
  const feedback = {
    decision_id: taken.decision_id,
    label: name,
    new_class: !state.classes.includes(name),
    reviewer: state.reviewer,
    note: tabStorage.get(noteSlot(taken))?.trim() || null,
  };
  const title = `“${name}” for case ${nameOf(taken)}`;
  enqueue(feedback, title);
  tabStorage.remove(noteSlot(taken));
  if (!classes.includes(name)) classes = [...classes, name];
  const labelled = [...state.labelled, { taken, feedback, title }];
  present({ labelled, lastAct: `You chose ${title}.` });
}

export function skip() {
  const taken = take();
  if (!taken) return;
  skips.push(taken.decision_id);
  present({ lastAct: `You skipped case ${nameOf(taken)}, which goes to someone else.` });
}

export function undo() {
  pauseIfLapsed();
  if (!state.labelled.length || state.pause) return;
  const { taken, feedback, title } = state.labelled.at(-1);
  const { decision_id, reviewer, note } = feedback;
  enqueue({ decision_id, reviewer, label: null }, `taking back ${title}`);
  tabStorage.set(noteSlot(taken), note);
  if (!held.length) renewedAt = Date.now(); // The undo claims its case.
  held = [taken, ...held].slice(0, MOST_HELD);
  present({ labelled: state.labelled.slice(0, -1), lastAct: `You took back ${title}.` });
}

function take() {
  pauseIfLapsed();
  return held.shift();
}

/** @param {Partial<State>} changes */
function present(changes) {
  isStale = true;
  update({ current: held[0] ?? null, classes, isFetching: true, ...changes });
  keepInStep();
}

function pause(reason) {
  held = [];
  update({ current: null, pause: reason });
}

function pauseIfLapsed() {
  const now = Date.now();
  if (held.length && (now - renewedAt > CLAIM_MS || now - activeAt > IDLE_MS)) {
    pause("Some time has passed, so your case went back to the queue.");
  }
}

async function step() {
  pauseIfLapsed();
  try {
    await sendUnsaved(); // First, or a case could come back before its label.
    const isDue = isStale || !held.length || Date.now() - renewedAt > RENEW_MS;
    if (isDue && !state.pause) await refill();
    update({ outage: null });
  } catch (error) {
    if (!(error instanceof ServiceError)) throw error;
    isStale = true;
    if (error.code && error.status === 404) {
      skips.length = 0;
      pause("The service no longer knows your case.");
    } else if (!error.needsKey) update({ outage: error.message });
  }
}

// Renew the claims, and take one more case if few are held.
async function refill() {
  isStale = false;
  const [holding, skip] = [held.map((each) => each.decision_id), skips[0]];
  const askedAt = Date.now();
  /** @type {Api.NextCase} */
  const reply = await postAsReviewer("review/next", { reviewer: state.reviewer, holding, skip });
  [renewedAt, classes] = [askedAt, reply.classes];
  if (skip) skips.shift();
  update({ remaining: reply.remaining, target: reply.target });

  const isLost = ({ decision_id: id }) => holding.includes(id) && !reply.held.includes(id);
  if (held.length && isLost(held[0])) return pause("Somebody else has taken your case.");
  held = held.filter((each) => !isLost(each));
  if (reply.case && held.length < 2) await add(reply.case);
  if (!state.current) update({ current: held[0] ?? null, classes, isFetching: isStale });
  if (skips.length || (reply.case && held.length === 1 && !holding.length)) {
    isStale = true;
    keepInStep();
  }
}

/** @param {Api.Case} next */
async function add(next) {
  const input = await loadInput(next.decision_id);
  const known = [...skips, ...held.map((each) => each.decision_id)];
  if (state.pause || known.includes(next.decision_id)) return;
  // Whoever has waited for a case gets some time to notice it.
  if (!held.length) activeAt = Math.max(activeAt, Date.now() - IDLE_MS / 2);
  held.push({ ...next, input });
}

// A row's `features` and which of them were `cut`, an `image`, or why there is neither.
async function loadInput(decisionId) {
  let content;
  try {
    content = await askAsReviewer(`decisions/${decisionId}/input`, { as: "blob" });
  } catch (error) {
    if (error.code && error.status === 404) return { absence: error.message };
    throw error;
  }
  if (content.type.startsWith("image/")) return { image: content };
  // As it was written, since JavaScript would round a long number.
  const verbatim = (_, value, parsed) => (typeof value === "number" && parsed?.source) || value;
  return JSON.parse(await content.text(), verbatim);
}

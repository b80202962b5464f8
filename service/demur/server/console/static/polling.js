// Keep the model, the policy and the live figures in step with the service.

import { getModel, getPolicy, getQuality, ServiceError } from "./api.js";
import { state, update, watch } from "./state.js";

const PERIOD_MS = 2000;
const LONGEST_PERIOD_MS = 60_000;
// GET /quality counts audits in the database, so it is asked less often as it gets slower.
const QUALITY_REST = 10;

let refusedKeys = null;

export function startPolling() {
  const pollPolicy = repeat(readPolicy, 0);
  const pollQuality = repeat(readQuality, QUALITY_REST);
  watch(["keys"], pollPolicy);
  watch(["model", "decision", "outage", "locked", "keys"], pollQuality);
  document.addEventListener("visibilitychange", () => document.hidden || pollPolicy());
  pollPolicy();
}

export async function readPolicy() {
  const before = state.inForce;
  try {
    const inForce = await getPolicy();
    const version = inForce.effective.model_version;
    const model = state.model?.model_version === version ? state.model : await getModel();
    // A change made meanwhile, or a reload between the two replies, leaves this reading stale.
    const isFresh = state.inForce === before && model.model_version === version;
    const isNew = isFresh && JSON.stringify(inForce) !== JSON.stringify(before);
    update({ outage: null, locked: null, ...(isNew && { model, inForce }) });
  } catch (error) {
    if (!(error instanceof ServiceError)) throw error;
    update(error.needsKey ? { outage: null } : { outage: error.message, quality: null });
  }
}

// The review key and the admin key also open the reviewers' figures, unless they were mistyped.
async function readQuality() {
  const { model, outage, locked, keys } = state;
  if (!model || outage || locked) return;
  const strongest = keys.review ? "review" : "admin";
  try {
    update({ quality: await getQuality(keys === refusedKeys ? "api" : strongest) });
  } catch (error) {
    if (error.needsKey) refusedKeys = keys;
    else update({ quality: null });
  }
}

// Returns a function that runs the task now, or straight after the run in progress.
export function repeat(task, rest) {
  let [timer, running, askedAgain] = [null, false, false];
  return async function run() {
    askedAgain = running;
    if (running) return;
    running = true;
    clearTimeout(timer);
    const started = performance.now();
    try {
      await task();
    } finally {
      running = false;
      const period = Math.max(PERIOD_MS, rest * (performance.now() - started));
      // The same key would only be refused again, and counted among the service's errors.
      if (askedAgain) run();
      else if (!state.locked) timer = setTimeout(run, Math.min(period, LONGEST_PERIOD_MS));
    }
  };
}

// Calls to the service. Every URL is relative, so that the page works under a path prefix.

import { state, update } from "./state.js";

const TIMEOUT_MS = 60_000;
const POLL_TIMEOUT_MS = 10_000;

export class ServiceError extends Error {
  constructor(message, status = null, code = null) {
    super(message);
    this.status = status; // Null when no reply came.
    this.code = code; // Null when the reply is not the service's own.
    this.needsKey = status === 401 || status === 403;
  }
}

export const getSamples = () => call("console/samples.json");
export const getModel = () => call("model");
export const getPolicy = () => call("policy", { timeout: POLL_TIMEOUT_MS });
export const getQuality = (role) => call("quality", { role });
export const getReport = () => call("model/report", { as: "text" });

export function putPolicy(policy) {
  return call("policy", { method: "PUT", body: JSON.stringify(policy), role: "admin" });
}

export const decideRow = (features) => decide(JSON.stringify({ features }));

export function decideImage(file) {
  const form = new FormData();
  form.append("image", file);
  return decide(form);
}

export const askAsReviewer = (path, options) =>
  call(path, { ...options, role: "review", locks: true });
export const postAsReviewer = (path, body) =>
  askAsReviewer(path, { method: "POST", body: JSON.stringify(body) });

const decide = (body) => call("predict?id=console", { method: "POST", body });

async function call(path, options = {}) {
  const { method = "GET", body, role = "api", timeout = TIMEOUT_MS, as = "json" } = options;
  const { keys } = state;
  const { locks = role === "api" } = options; // Whether the page is of no use without this key.
  // The admin key opens every route, and may have been typed into either form.
  const key = keys[role] ?? keys.api ?? keys.admin;
  const headers = key ? { Authorization: `Bearer ${asHeaderBytes(key)}` } : {};
  if (typeof body === "string") headers["Content-Type"] = "application/json";
  let response;
  try {
    const signal = AbortSignal.timeout(timeout);
    response = await fetch(path, { method, body, headers, signal, cache: "no-store" });
  } catch {
    throw new ServiceError("the service does not answer");
  }
  // A proxy's error page is not JSON.
  const reply = await response[response.ok ? as : "json"]().catch(() => null);
  if (response.ok && reply) return reply;
  const message = reply?.error?.message ?? `an unexpected reply, with status ${response.status}`;
  const error = new ServiceError(message, response.status, reply?.error?.code);
  if (error.needsKey && locks && keys === state.keys) update({ locked: error });
  throw error;
}

// The service compares UTF-8 bytes, and fetch refuses a header beyond Latin-1.
const asHeaderBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

// Read and build policies by the service's own account of their kinds.

import { TARGETS } from "./targets.js";

const KINDS = Object.keys(TARGETS);

export const DEFAULT_KIND = KINDS.find((kind) => TARGETS[kind].on_curve);

export const targetsOf = (policy) => KINDS.filter((kind) => kind in policy);

// Of two targets, the one that meets the other too.
export function kindOf(policy) {
  const named = targetsOf(policy);
  const meets = (kind, other) => kind === other || TARGETS[kind].beside.includes(other);
  return named.find((kind) => named.every((other) => meets(kind, other)));
}

export const isCertified = (policy) => TARGETS[kindOf(policy)].is_certified;

// The service gives a threshold of 1 where none applies.
export const isThreshold = (threshold) => threshold !== null && threshold < 1;

// Whether the policy has the options for a target that was picked by eye.
export function isPicked(policy) {
  const options = Object.entries(TARGETS[kindOf(policy)].when_picked);
  return options.length > 0 && options.every(([name, value]) => policy[name] === value);
}

export const valueAt = (policy, path) =>
  path.split(".").reduce((value, name) => value?.[name], policy);

export function setAt(policy, path, value) {
  const names = path.split(".");
  const last = names.pop();
  names.reduce((object, name) => (object[name] ??= {}), policy)[last] = value;
}

// The classes for which a policy sets something.
export function namedClasses(policy) {
  const settings = targetsOf(policy).flatMap((kind) => TARGETS[kind].settings);
  const byClass = settings.filter((setting) => setting.per_class);
  const labels = byClass.flatMap(({ path }) => Object.keys(valueAt(policy, path) ?? {}));
  return [...labels, ...(policy.always_review ?? [])];
}

// The policy with another target. Options last only as long as the kind does.
export function withTarget(policy, target) {
  const kind = kindOf(policy);
  const { options, when_picked: whenPicked } = TARGETS[kind];
  const outdated = [...KINDS, ...(kind === kindOf(target) ? Object.keys(whenPicked) : options)];
  const kept = Object.entries(policy).filter(([name]) => !outdated.includes(name));
  return { ...Object.fromEntries(kept), ...target };
}

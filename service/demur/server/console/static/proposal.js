// Turn what the user wants into a policy, and ask the service what that policy would do.

import { putPolicy } from "./api.js";
import { withTarget } from "./kinds.js";
import { roundedUp } from "./numbers.js";
import { TARGETS } from "./targets.js";

// Between a coverage and its target. Rounding and a few tied scores make less.
export const NOTABLE_GAP = 0.01;
// In points of coverage. The band certifies a threshold only at every fifth.
const BAND_STEP = 5;

// The value that leads back to a place on the curve. Rounded up, so that its threshold passes.
const FIGURES = {
  // Where no bound can be certified, the service says why.
  error_bound: ({ error_bound: bound }) => Math.min(roundedUp(bound ?? 1, 4), 0.9999),
  threshold: ({ threshold }) =>
    threshold > 0 ? roundedUp(threshold, 3 - Math.floor(Math.log10(threshold))) : threshold,
};

export const isComplete = (wanted) =>
  (Boolean(wanted?.target) || wanted?.coverage !== undefined) && wanted.options !== null;

// Picked or typed. It is null for any other target, whose coverage only a dry run can tell.
export const askedCoverage = (wanted) => wanted?.coverage ?? wanted?.target?.coverage ?? null;

// The dry run's reply, whose `policy` is the current one with its target replaced.
export async function rehearse({ kind, target, coverage, options }, current) {
  const dryRun = (fields) =>
    putPolicy({ ...withTarget(current, fields), ...options, dry_run: true });
  if (target) return dryRun(target);
  const { on_curve: figure, when_picked: whenPicked } = TARGETS[kind];
  if (figure === "coverage") return dryRun({ [kind]: coverage });
  // The curve's own figures will not do: they know nothing of always_review or confidence_level.
  const { effective } = await dryRun({ coverage, adaptive: false });
  return dryRun({ [kind]: FIGURES[figure](effective), ...whenPicked });
}

// The points of coverage that can be picked for a kind of policy.
export function stopsFor(kind, curve) {
  const points = Array.from({ length: 101 }, (_, index) => index);
  if (TARGETS[kind].on_curve !== "error_bound") return points;
  const boundAt = (stop) =>
    (curve.find(({ coverage }) => coverage >= stop / 100) ?? curve.at(-1)).error_bound ?? 1;
  const stops = points.filter((point) => point > 0 && point % BAND_STEP === 0);
  // A limit answers as much as it can, so it never ends where a later place has a lower bound.
  return stops.filter((stop, at) => stops.slice(at).every((on) => boundAt(on) >= boundAt(stop)));
}

// The curve's figures at a coverage, for a user who may not ask for the exact ones.
export function estimate(coverage, curve) {
  const points = curve.filter((point) => point.error !== null);
  if (!points.length || coverage < points[0].coverage / 2) return null;
  const after = points.findIndex((point) => point.coverage >= coverage);
  const [low, high] =
    after < 0 ? [points.at(-1), points.at(-1)] : [points[after - 1] ?? points[0], points[after]];
  const share = low === high ? 0 : (coverage - low.coverage) / (high.coverage - low.coverage);
  const between = (name) => low[name] + share * (high[name] - low[name]);
  return {
    expected_coverage: between("coverage"),
    expected_error: between("error"),
    error_bound: between("error_bound"),
    threshold: null, // It is far from linear between the points.
    expected_cost: null,
  };
}

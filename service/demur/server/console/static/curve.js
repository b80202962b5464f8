// The risk-coverage curve, along which the user picks a coverage to preview.

import { byId, show, svg } from "./elements.js";
import { DEFAULT_KIND, kindOf, targetsOf } from "./kinds.js";
import { count, exactPercent, percent } from "./numbers.js";
import { drawAxes, roundRange } from "./plot.js";
import { askedCoverage, NOTABLE_GAP, stopsFor } from "./proposal.js";
import { makeSlider } from "./slider.js";
import { state, update, watch } from "./state.js";
import { TARGETS } from "./targets.js";
import { confidenceOf } from "./wording.js";

const COVERAGE = { ...roundRange(0, 1), title: "Coverage: share of inputs answered" };

const host = byId("curve");

export function startCurve() {
  makeSlider(host, {
    stops: () => stopsFor(draggedKind(), state.model.risk_coverage),
    // Not from where the handle has settled, which the next stop might lead back to.
    place: () => Math.round(100 * (state.wanted?.coverage ?? handleOf(state).coverage)),
    onMove: want,
    onCancel: () => update({ wanted: null }),
  });
  new ResizeObserver(() => draw(state)).observe(host);
  watch(["inForce", "wanted", "preview"], draw);
  watch(["inForce", "wanted"], explain);
}

const chosenKind = () => state.wanted?.kind ?? kindOf(state.inForce.policy);
const draggedKind = () =>
  TARGETS[chosenKind()].on_curve || cappedTarget() ? chosenKind() : DEFAULT_KIND;

// A target that takes a coverage beside it. A drag sets that ceiling, and keeps the target.
function cappedTarget() {
  const { wanted, inForce } = state;
  const { beside } = TARGETS[chosenKind()];
  const source = wanted ? (wanted.target ?? {}) : inForce.policy;
  const [kind, ...others] = targetsOf(source).filter((each) => each !== DEFAULT_KIND);
  return beside.includes(DEFAULT_KIND) && kind && !others.length ? { [kind]: source[kind] } : null;
}

function want(points) {
  const [kind, coverage, capped] = [draggedKind(), points / 100, cappedTarget()];
  if (state.wanted?.coverage === coverage && state.wanted.kind === kind) return;
  const target = capped && { ...capped, [DEFAULT_KIND]: coverage };
  update({ wanted: { kind, coverage, target, options: state.wanted?.options } });
}

// The handle marks the target where that is a coverage, and otherwise the coverage that results.
/** @param {State} state */
function handleOf({ inForce, wanted, preview }) {
  const asked = askedCoverage(wanted);
  if (asked !== null && preview?.wanted !== wanted) {
    return { mark: "preview", coverage: asked, label: exactPercent(asked) };
  }
  const { policy, effective } = preview ?? inForce;
  const [mark, reached] = [preview ? "preview" : "in-force", effective.expected_coverage];
  const { coverage } = policy;
  if (coverage === undefined) return { mark, coverage: reached, label: percent(reached, 0) };
  const gap = kindOf(policy) === DEFAULT_KIND ? " asked" : " at most";
  const remark = Math.abs(reached - coverage) < NOTABLE_GAP ? "" : gap;
  return { mark, coverage, label: exactPercent(coverage) + remark };
}

/** @param {State} state */
function draw(state) {
  const { model, inForce, wanted, preview } = state;
  if (!model) return;
  const handle = handleOf(state);
  const status = handle.mark === "preview" ? "previewed" : "in force";
  host.ariaValueNow = (100 * handle.coverage).toFixed(0);
  host.ariaValueText = `Coverage ${handle.label}, ${status}`;
  if (!host.clientWidth) return;

  const points = model.risk_coverage.filter((point) => point.error !== null);
  const errors = points.map((point) => [point.coverage, point.error]);
  const bounds = points.map((point) => [point.coverage, point.error_bound]);
  const marked = [inForce, preview].map((each) => each?.effective.expected_error ?? 0);
  const risk = {
    ...roundRange(0, Math.max(ceiling(points), ...marked)),
    title: "Error: share of answers that are wrong",
  };
  const plot = drawAxes(
    host,
    { ...COVERAGE, label: exactPercent },
    { ...risk, label: exactPercent },
  );
  plot.area("band", [...errors, ...[...bounds].reverse()]);
  plot.line("bound", bounds);
  plot.line("error", errors);

  const mark = (kind, { expected_coverage: reached, expected_error: error }, radius) =>
    plot.dot(kind, reached, error ?? 0, radius);
  drawHandle(plot, handle, risk.high);
  mark("in-force", inForce.effective, 5.5);
  if (preview && preview.wanted === wanted) mark("preview", preview.effective, 7);
}

// The bound is huge where few cases are answered, and would flatten the rest of the curve.
function ceiling(points) {
  const bounds = points.filter((point) => point.coverage >= 0.4).map((point) => point.error_bound);
  return Math.min(1, 1.1 * Math.max(0.01, ...bounds, ...points.map((point) => point.error)));
}

function drawHandle(plot, { mark, coverage, label }, high) {
  const [x, top] = [plot.x(coverage), plot.y(high)];
  const width = 18 + 7 * label.length;
  const middle = Math.min(x, host.clientWidth - width / 2);
  plot.add(
    svg(
      "g",
      { class: `handle ${mark}` },
      svg("line", { x1: x, x2: x, y1: top, y2: plot.y(0) }),
      svg("rect", { x: middle - width / 2, y: top - 8, width, height: 22, rx: 11 }),
      svg("text", { class: "middle", x: middle, y: top + 7 }, label),
    ),
  );
}

/** @param {State} state */
function explain({ model, inForce: { policy } }) {
  const usual = confidenceOf({});
  show(
    byId("curve-note"),
    cappedTarget() &&
      "This kind of policy may lie off the curve, on which you set the most to answer. ",
    draggedKind() === chosenKind()
      ? "Drag along the curve, or use the arrow keys. "
      : "This kind of policy is typed, and may lie off the curve. " +
          `A drag switches to “${TARGETS[draggedKind()].title}”. `,
    TARGETS[chosenKind()].on_curve === "error_bound" &&
      "The handle skips places where answering more would give a lower bound. ",
    `Measured on ${count(model.calibration_size)} calibration cases, with a ${usual} bound. `,
    policy.always_review &&
      "The curve is for a policy that reviews no label; the marks and the table are for yours. ",
    confidenceOf(policy) !== usual &&
      `The table's bound is at the policy's ${confidenceOf(policy)}.`,
  );
}

// What becomes of each true class: on the calibration cases, and in audited traffic.

import { byId, html, show } from "./elements.js";
import { namedClasses } from "./kinds.js";
import { count, counted, percent, percentBound, percentInterval, UNKNOWN } from "./numbers.js";
import { watch } from "./state.js";

const FIRST_ROWS = 6;
const FATES = ["right", "wrong", "referred"];
const EFFECT_COLUMNS = [
  ...FATES.map((fate) => (effect) => count(effect[fate])),
  (effect) => percent(effect.miss),
  (effect) => percentBound(effect.miss_bound),
];

export function startClasses() {
  const [effects, audits] = [byId("class-effects"), byId("class-audits")].map(classTable);
  watch(["inForce", "preview"], ({ inForce, preview }) => {
    const policies = [inForce, preview].filter(Boolean).map((each) => each.policy);
    effects(effectRows(inForce, preview), policies.flatMap(namedClasses));
    show(
      byId("class-effects-note"),
      preview && "Each cell has the policy in force, then the preview. ",
      "The miss rate is the share of a class's calibration cases that get another answer, ",
      "and its bound is the most that the true rate is likely to be.",
    );
  });
  watch(["inForce", "quality"], ({ inForce, quality }) => {
    audits(Object.entries(quality?.classes ?? {}).map(auditRow), namedClasses(inForce.policy));
  });
}

function effectRows(inForce, preview) {
  const previewed = new Map(Object.entries(preview?.effective.classes ?? {}));
  return Object.entries(inForce.effective.classes).map(([label, now]) => {
    const next = previewed.get(label);
    return {
      label,
      remark: counted(now.cases, "case"),
      badness: Math.max(now.miss ?? 0, next?.miss ?? 0),
      cells: EFFECT_COLUMNS.map((write) => [write(now), next ? previewPart(write(next)) : ""]),
    };
  });
}

const previewPart = (text) =>
  html("span", { class: "previewed" }, html("span", { class: "spoken" }, ", preview "), text);

function auditRow([label, audited]) {
  const { shares, miss, lower, upper } = audited;
  const share = (fate) => (shares ? html("span", { class: "quiet" }, percent(shares[fate])) : "");
  const counts = FATES.map((fate) => [count(audited[fate]), " ", share(fate)]);
  const interval = miss === null ? UNKNOWN : percentInterval(lower, upper);
  // A count stands in for the rate until there is one, which happens to all classes at once.
  return { label, remark: "", badness: miss ?? audited.wrong, cells: [...counts, [interval]] };
}

// Returns a function that shows rows: the named classes, then the worst, and the rest on request.
function classTable(host) {
  const [body, toggle] = [host.querySelector("tbody"), host.querySelector("button")];
  let [rows, named, showsAll] = [[], new Set(), false];

  function draw() {
    const isNamed = (row) => Number(named.has(row.label));
    const sorted = rows.toSorted((a, b) => isNamed(b) - isNamed(a) || b.badness - a.badness);
    // The worst class is shown however many are named.
    const first = Math.max(FIRST_ROWS, rows.filter(isNamed).length + 1);
    host.hidden = !rows.length;
    show(body, ...(showsAll ? sorted : sorted.slice(0, first)).map(tableRow));
    toggle.hidden = rows.length <= first;
    toggle.ariaExpanded = String(showsAll);
    show(toggle, showsAll ? "Show fewer classes" : `Show all ${count(rows.length)} classes`);
  }
  toggle.addEventListener("click", () => {
    showsAll = !showsAll;
    draw();
  });
  return (newRows, labels) => {
    [rows, named] = [newRows, new Set(labels)];
    draw();
  };
}

function tableRow({ label, remark, cells }) {
  const aside = html("span", { class: "quiet" }, remark);
  const heading = html("th", { scope: "row" }, label, " ", aside);
  // Copies, since `show` may discard the row, and with it parts that are on the page.
  const copy = (part) => part.cloneNode?.(true) ?? part;
  return html("tr", {}, heading, ...cells.map((parts) => html("td", {}, ...parts.map(copy))));
}

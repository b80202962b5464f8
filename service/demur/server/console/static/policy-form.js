// Choose a kind of policy and type its settings. The fields also follow the curve.

import { byId, html } from "./elements.js";
import { DEFAULT_KIND, isPicked, kindOf, setAt, valueAt } from "./kinds.js";
import { optionFields } from "./policy-options.js";
import { BAD, classRows, numberField } from "./settings.js";
import { state, update, watch } from "./state.js";
import { TARGETS } from "./targets.js";

// Without a pause, "0" would be refused on the way to "0.5".
const TYPING_PAUSE_MS = 350;
const BEFOREHAND =
  "Ticked, it gets a tighter certificate, which usually answers more but holds only for a target " +
  "fixed in advance. Untick it for one picked by eye from the curve, or by trying several: the " +
  "curve's band holds for any target.";

const form = byId("policy-form");
let panels = {}; // By kind. Each keeps what was typed while another is shown.
let options = null; // The fields that every kind has.
let builtFor = null;
let published = null; // The last `wanted` that came from these fields.
let timer = null;

export function startPolicyForm() {
  for (const [kind, { title }] of Object.entries(TARGETS)) {
    const radio = html("input", { type: "radio", name: "kind", value: kind, autocomplete: "off" });
    byId("target-kind").append(html("label", {}, radio, title));
  }
  byId("target-kind").addEventListener("change", () => choose(chosenKind()));
  byId("target-fields").addEventListener("input", () => {
    panels[chosenKind()].isEdited = true;
    noteTyping();
  });
  byId("option-fields").addEventListener("input", noteTyping);
  // A form with several fields and no button is never submitted by Enter.
  form.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !(event.target instanceof HTMLInputElement)) return;
    event.preventDefault();
    read({ insists: true });
  });
  form.addEventListener("submit", (event) => event.preventDefault());
  watch(["wanted"], followOthers);
  watch(["inForce", "wanted"], followPolicy);
  watch(["wanted", "preview"], followCurve);
  watch(["preview"], ({ preview, inForce }) => options.follow(preview ?? inForce));
}

const chosenKind = () => form.kind.value;

function choose(kind) {
  showKind(kind);
  const isEdited = panels[kind].isEdited || options.isEdited();
  if (kind === kindOf(state.inForce.policy) && !isEdited) publish(null);
  else read();
}

function showKind(kind) {
  form.kind.value = kind;
  byId("target-fields").replaceChildren(panels[kind].element);
}

// The preview is out of date from the first key, so that it cannot be applied by mistake.
function noteTyping() {
  publish({ kind: chosenKind(), isTyping: true, options: options.read() });
  timer = setTimeout(read, TYPING_PAUSE_MS);
}

function read({ insists = false } = {}) {
  const kind = chosenKind();
  publish({ kind, target: panels[kind].read(insists), options: options.read() });
}

function publish(wanted) {
  clearTimeout(timer);
  published = wanted;
  update({ wanted });
}

function followPolicy({ model, inForce, wanted }) {
  // An adaptive threshold moves all the time, and a change elsewhere must not wipe out typing.
  if (!wanted && builtFor !== identity()) build();
  // Rows of classes that the model no longer has would only be refused.
  if (wanted && String(model.classes) !== String(panels[kindOf(inForce.policy)].classes)) {
    published = undefined;
    update({ wanted: null });
  }
}

function followOthers({ wanted }) {
  if (wanted === published) return;
  clearTimeout(timer);
  published = undefined;
  if (!wanted) build();
  else if (wanted.kind !== chosenKind()) showKind(wanted.kind);
}

function followCurve({ wanted, preview }) {
  if (wanted?.coverage === undefined) return;
  const { kind, coverage } = wanted;
  const isCoverage = (TARGETS[kind].on_curve ?? "coverage") === "coverage";
  panels[kind].pick(isCoverage ? coverage : preview?.policy[kind]);
}

const identity = () => JSON.stringify([state.inForce.policy, state.model.model_version]);

function build() {
  const { inForce, model } = state;
  const entries = Object.keys(TARGETS).map((kind) => [kind, panel(kind, inForce.policy, model)]);
  panels = Object.fromEntries(entries);
  options = optionFields();
  byId("option-fields").replaceChildren(...options.elements);
  options.follow(inForce);
  builtFor = identity();
  showKind(kindOf(inForce.policy));
}

// The fields of one kind, and of the targets that may stand beside it, as the policy has them.
function panel(kind, policy, { classes }) {
  const { about, settings, beside, when_picked: whenPicked } = TARGETS[kind];
  const others = beside.flatMap((other) => TARGETS[other].settings);
  const all = [...settings, ...others.map((setting) => ({ ...setting, is_optional: true }))];
  // A plain coverage policy is replaced by another kind, and does not become its ceiling.
  const isReplaced = kind !== kindOf(policy) && TARGETS[kindOf(policy)].gives_way;
  const fields = all.map((setting) => {
    const make = setting.per_class ? classRows : numberField;
    return make(setting, isReplaced ? undefined : valueAt(policy, setting.path), classes);
  });
  const parts = [html("p", { class: "quiet" }, about), ...fields.map((field) => field.element)];
  const element = html("div", { class: "stack" }, ...parts);
  const beforehand = Object.keys(whenPicked).length ? askIfBeforehand(element) : {};
  beforehand.checked = !(kind in policy) || !isPicked(policy);

  return {
    element,
    classes,
    isEdited: false,
    read(insists) {
      const values = fields.map((field) => field.read(insists));
      if (values.includes(BAD)) return null;
      const target = beforehand.checked ? {} : { ...whenPicked };
      for (const [at, value] of values.entries()) {
        if (value !== undefined) setAt(target, all[at].path, value);
      }
      return target;
    },
    pick(value) {
      const path = TARGETS[kind].on_curve ? kind : DEFAULT_KIND;
      const field = fields[all.findIndex((setting) => setting.path === path)];
      field.write(value);
      field.read(false); // Which clears its fault.
      beforehand.checked = false;
      this.isEdited = true;
    },
  };
}

// Typing ticks the box and a drag unticks it, unless the user has unticked it themselves.
function askIfBeforehand(panelElement) {
  const box = html("input", { type: "checkbox", "aria-describedby": "beforehand-note" });
  let isDenied = false;
  panelElement.addEventListener("input", ({ target }) => {
    if (target === box) isDenied = !box.checked;
    else box.checked = !isDenied;
  });
  const label = html("label", { class: "choice" }, box, "I chose this target beforehand");
  const note = html("p", { id: "beforehand-note", class: "quiet" }, BEFOREHAND);
  panelElement.append(html("div", {}, label, note));
  return box;
}

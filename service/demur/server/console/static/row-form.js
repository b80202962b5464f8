// A form made from a table model's schema.

import { decideRow } from "./api.js";
import { byId, html } from "./elements.js";
import { FIELDS } from "./fields.js";
import { watch } from "./state.js";
import { forgetTrial, runTrial } from "./trial.js";

const form = byId("row-form");
let fields = [];

export function startRowForm() {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    submit();
  });
  form.addEventListener("reset", () => markFault(null));
  // A verdict beside a row that has changed would be taken for that row's.
  for (const type of ["input", "reset"]) form.addEventListener(type, forgetTrial);
  byId("example-row").addEventListener("click", tryExample);
  watch(["model"], build);
}

/** @param {State} state */
function build({ model }) {
  form.hidden = model.input.kind !== "table";
  // What was typed outlives a reload of the model.
  const typed = new Map(fields.map(({ column, control }) => [column.name, control.value]));
  const columns = model.input.kind === "table" ? model.input.columns : [];
  fields = columns.map((column) => ({ column, ...FIELDS[column.type](column) }));
  for (const { column, control } of fields) control.value = typed.get(column.name) ?? "";
  byId("fields").replaceChildren(...fields.map(labelled));
}

// Ids come from the position, since a column may have any name.
function labelled({ column, control, hint }, position) {
  control.id = `field-${position}`;
  control.setAttribute("aria-describedby", `hint-${position}`);
  const remark = column.has_missing ? `${hint}, or missing` : hint;
  return html(
    "div",
    {},
    html("label", { for: control.id }, column.name),
    control,
    html("span", { id: `hint-${position}`, class: "quiet" }, remark),
  );
}

function tryExample() {
  for (const { control, example } of fields) control.value = example;
  submit();
}

async function submit() {
  const entries = fields.map(({ column, control }) => [column.name, control.value.trim() || null]);
  markFault(await runTrial(decideRow(Object.fromEntries(entries))));
}

function markFault(error) {
  for (const { column, control } of fields) {
    control.ariaInvalid = error?.message.includes(`features.${column.name}:`) ? "true" : null;
  }
}

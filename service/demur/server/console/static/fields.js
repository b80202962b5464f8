// One form field for each type of column, with a hint and an example of a value.

import { html } from "./elements.js";

const MS_A_DAY = 86_400_000;
const UNSEEN = "(a new value)";
const SKEWED_RATIO = 20;

/** @type {Record<string, (column) => {control, hint: string, example}>} */
export const FIELDS = {
  number: numberField,
  date: dateField,
  category: categoryField,
  text: textField,
};

function textField() {
  return {
    control: html("textarea", { rows: 3 }),
    hint: "Any text",
    example: "Where is my order?",
  };
}

function numberField({ minimum, maximum }) {
  // A text field, so that the service judges the value. A phone's number pad has no minus sign.
  const inputmode = minimum < 0 ? "text" : "decimal";
  const control = html("input", { inputmode, autocomplete: "off" });
  const tidy = (value) => (Number.isInteger(value) ? value : Number(value.toPrecision(6)));
  const isWhole = Number.isInteger(minimum) && Number.isInteger(maximum);
  const example = (isWhole ? Math.round : tidy)(middleOf(minimum, maximum));
  return { control, hint: `${tidy(minimum)} to ${tidy(maximum)}`, example };
}

// Amounts and counts crowd the low end of their range, whose plain middle would be an outlier.
function middleOf(minimum, maximum) {
  if (maximum < SKEWED_RATIO * Math.max(minimum, 1)) return (minimum + maximum) / 2;
  return Math.sinh((Math.asinh(minimum) + Math.asinh(maximum)) / 2);
}

function dateField({ minimum, maximum }) {
  const [first, last] = [minimum, maximum].map((days) =>
    new Date(days * MS_A_DAY).toISOString().slice(0, 10),
  );
  return { control: html("input", { type: "date" }), hint: `${first} to ${last}`, example: last };
}

function categoryField({ categories }) {
  const control = html("select", {}, html("option", { value: "" }, "(missing)"));
  for (const value of [...categories, UNSEEN]) control.append(html("option", { value }, value));
  const hint = `${categories.length} ${categories.length === 1 ? "category" : "categories"}`;
  return { control, hint, example: categories[0] ?? "" }; // Training lists the commonest first.
}

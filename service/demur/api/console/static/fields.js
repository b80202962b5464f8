// One form field for each type of column. `valueAt(share)` is a value that far along its range.

import { html } from "./elements.js";

const MS_A_DAY = 86_400_000;
const UNSEEN = "(not seen in training)";

export const FIELDS = { number: numberField, date: dateField, category: categoryField };

function numberField({ minimum, maximum }) {
  // A text field, so that the service judges the value. A phone's number pad has no minus sign.
  const control = html("input", { inputmode: minimum < 0 ? "text" : "decimal", autocomplete: "off" });
  const isWhole = Number.isInteger(minimum) && Number.isInteger(maximum);
  const tidy = (value) => (Number.isInteger(value) ? value : Number(value.toPrecision(6)));
  const valueAt = (share) => {
    const value = minimum + share * (maximum - minimum);
    return isWhole ? Math.round(value) : tidy(value);
  };
  return { control, hint: `${tidy(minimum)} to ${tidy(maximum)}`, valueAt, middle: 0.5 };
}

function dateField({ minimum, maximum }) {
  const valueAt = (share) => {
    const days = minimum + share * (maximum - minimum);
    return new Date(days * MS_A_DAY).toISOString().slice(0, 10);
  };
  const control = html("input", { type: "date" });
  return { control, hint: `${valueAt(0)} to ${valueAt(1)}`, valueAt, middle: 0.5 };
}

function categoryField({ categories }) {
  const control = html("select", {}, html("option", { value: "" }, "(missing)"));
  for (const value of [...categories, UNSEEN]) control.append(html("option", { value }, value));
  const valueAt = (share) => categories[Math.floor(share * categories.length)] ?? "";
  const hint = `${categories.length} ${categories.length === 1 ? "category" : "categories"}`;
  return { control, hint, valueAt, middle: 0 }; // The schema lists the commonest first.
}

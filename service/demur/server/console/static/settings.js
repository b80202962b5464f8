// The fields for one setting of a policy: a number, or rows of a class and a number.
//
// A field is { element, read(insists) }. Reading marks bad typing, and gives BAD for it. An empty
// field gives undefined if it may be empty, and otherwise BAD, which is marked only if `insists`.

import { html, show } from "./elements.js";
import { amount } from "./numbers.js";

export const BAD = Symbol("bad");

const NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
// Some phones offer no point. Before three digits, a comma may as well be one of thousands.
const DECIMAL_COMMA = /,(?=(\d{1,2}|\d{4,})$)/;
const LIMITS = {
  minimum: ["at least", (value, limit) => value >= limit],
  exclusiveMinimum: ["above", (value, limit) => value > limit],
  maximum: ["at most", (value, limit) => value <= limit],
  exclusiveMaximum: ["below", (value, limit) => value < limit],
};

let lastId = 0;
const newId = () => `setting-${++lastId}`;

export function numberField(setting, value) {
  const fault = faultLine();
  const { input, box } = numberInput(setting, value, { id: newId(), "aria-describedby": fault.id });
  const label = html("label", { for: input.id }, titleOf(setting));
  return {
    element: html("div", { class: "setting" }, label, box, fault),
    write: (number) => (input.value = asText(setting, number)),
    read(insists) {
      const isEmpty = !input.value.trim();
      const { number, problem } = parse(setting, input.value);
      const isExcused = isEmpty && (setting.is_optional || !insists);
      mark(fault, [input], input, !isExcused && problem);
      if (isEmpty && setting.is_optional) return undefined;
      return problem ? BAD : number;
    },
  };
}

export function classRows(setting, values, classes) {
  const rows = new Set();
  const [list, fault] = [html("div"), faultLine()];
  const more = html("button", { type: "button", class: "link" }, "Add a class");
  const legend = html("legend", {}, titleOf(setting));
  const element = html("fieldset", { class: "class-rows" }, legend, list, more, fault);

  function add(label, value) {
    const row = classRow(setting, label, value, classes);
    row.remove.addEventListener("click", () => {
      rows.delete(row);
      row.element.remove();
      more.focus();
      element.dispatchEvent(new Event("input", { bubbles: true }));
    });
    rows.add(row);
    list.append(row.element);
    return row;
  }
  for (const [label, value] of Object.entries(values ?? {})) add(label, value);
  if (!rows.size && !setting.is_optional) add();
  more.addEventListener("click", () => add().select.focus());

  function read(insists) {
    const taken = new Set();
    const entries = [...rows].map((row) => row.read(insists, taken)).filter(Boolean);
    const isLacking = !entries.length && !setting.is_optional;
    show(fault, isLacking && insists && "Name at least one class.");
    if (isLacking || entries.includes(BAD)) return BAD;
    return entries.length ? Object.fromEntries(entries) : undefined;
  }
  return { element, read };
}

function classRow(setting, label, value, classes) {
  const fault = faultLine();
  const described = { "aria-describedby": fault.id };
  const select = html("select", { "aria-label": "Class", ...described });
  select.append(html("option", { value: "" }, "Choose a class"));
  select.append(...classes.map((name) => html("option", { value: name }, name)));
  select.value = label ?? "";
  const { input, box } = numberInput(setting, value, described);
  const remove = html("button", { type: "button", class: "link" }, "Remove");

  function read(insists, taken) {
    const [name, isEmpty] = [select.value, !input.value.trim()];
    const { number, problem } = parse(setting, input.value);
    let words = (insists || !isEmpty) && problem;
    if (!name) words = !isEmpty && "Choose a class.";
    else if (taken.has(name)) words = "This class is named twice.";
    mark(fault, [select, input], !name || taken.has(name) ? select : input, words);
    taken.add(name);
    if (!name && isEmpty) return undefined;
    return words || problem ? BAD : [name, number];
  }

  // Rows look alike to a screen reader unless their controls name the class.
  function rename() {
    input.ariaLabel = `${setting.label} for ${select.value || "the class"}`;
    remove.ariaLabel = `Remove ${select.value || "this row"}`;
  }
  select.addEventListener("input", rename);
  rename();
  const element = html("div", { class: "class-row" }, select, box, remove, fault);
  return { element, select, remove, read };
}

function numberInput(setting, value, attributes) {
  // A phone's number pad has no minus sign.
  const inputmode = setting.limits.minimum < 0 ? "text" : "decimal";
  const input = html("input", { inputmode, autocomplete: "off", ...attributes });
  input.value = asText(setting, value);
  return { input, box: html("span", { class: "number" }, input, setting.is_share ? "%" : "") };
}

const titleOf = ({ label, is_optional: isOptional }) => label + (isOptional ? " (optional)" : "");
const faultLine = () => html("p", { id: newId(), class: "fault", role: "alert" });

function mark(fault, controls, culprit, words) {
  show(fault, words);
  for (const each of controls) each.ariaInvalid = words && each === culprit ? "true" : null;
}

// Fifteen digits leave out the noise of scaling by 100.
const tidy = (number) => Number(number.toPrecision(15));

function asText({ is_share: isShare }, value) {
  if (value === undefined) return "";
  return String(isShare ? tidy(100 * value) : value);
}

// Returns { number } or { problem }.
function parse({ is_share: isShare, limits }, typed) {
  const bare = isShare ? typed.replace(/%\s*$/, "") : typed;
  const text = bare.trim().replace(DECIMAL_COMMA, ".");
  if (!NUMBER.test(text)) {
    const example = isShare ? "a percentage, such as 2.5" : "a number, such as 0.5";
    return { problem: `Type ${example}${text.includes(",") ? ", with no comma" : ""}.` };
  }
  const number = isShare ? tidy(Number(text) / 100) : Number(text);
  const broken = Object.entries(limits).find(([name, limit]) => !LIMITS[name][1](number, limit));
  if (!broken) return { number };
  const [name, limit] = broken;
  const written = isShare ? `${amount(100 * limit)}%` : amount(limit);
  return { problem: `It must be ${LIMITS[name][0]} ${written}.` };
}

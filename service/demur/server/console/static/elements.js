// Build the page's elements. Strings become text nodes, so data is never read as markup.

/** @type {<Id extends keyof ElementsById>(id: Id) => ElementsById[Id]} */
export const byId = (id) => /** @type {any} */ (document.getElementById(id));

/** @type {<Tag extends keyof HTMLElementTagNameMap>(tag: Tag, attributes?: object, ...children: (Node | string)[]) => HTMLElementTagNameMap[Tag]} */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// A screen reader repeats a live region that is rewritten, even with the same words.
export function show(element, ...children) {
  const fresh = html("div", {}, ...children.filter(Boolean));
  if (fresh.textContent !== element.textContent) element.replaceChildren(...fresh.childNodes);
}

// The second click of a double click would fall on whatever the first one brought up.
export function onSingleClick(element, act) {
  element.addEventListener("click", (event) => event.detail < 2 && act());
}

export function figure(name, value, remark) {
  const parts = [html("dt", {}, name), html("dd", {}, value)];
  return html("div", {}, ...parts, html("dd", { class: "quiet" }, remark));
}

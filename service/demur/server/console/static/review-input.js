// The case itself: a row or a picture, and the parts of it that an explanation marks.

import { byId, html } from "./elements.js";
import { clamp } from "./numbers.js";
import { watch } from "./state.js";

const MOST_ZOOM = 16;
const LONG_TEXT = 40;
const COARSE_PIXELS = 100;
// Anywhere but inside a word of a script that has spaces between its words.
const UNSPACED = ["Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar"];
const LETTER = `(?!${UNSPACED.map((name) => `\\p{scx=${name}}`).join("|")})[\\p{L}\\p{M}\\p{N}_]`;
const EDGE = `(?!(?<=${LETTER})${LETTER})`;

let zoom = 1;
let picture = null;

export function startInput() {
  watch(["current"], showInput);
  byId("zoom-in").addEventListener("click", () => zoomBy(2));
  byId("zoom-out").addEventListener("click", () => zoomBy(1 / 2));
}

/** @param {State} state */
function showInput({ current }) {
  const { features, cut = [], image, absence } = current?.input ?? {};
  const remark = absence && html("p", { class: "notice warn" }, `Nothing to show: ${absence}.`);
  picture = image && pictureOf(image);
  const frame =
    image && html("div", { class: "frame", tabindex: 0, "aria-label": "Image" }, picture);
  const content = features ? rowOf(features, cut) : (frame ?? remark);
  const hadFocus = byId("desk").contains(document.activeElement);
  byId("input").replaceChildren(content ?? "");
  if (byId("case").getBoundingClientRect().top < 0) byId("case").scrollIntoView();
  byId("zoom").hidden = !image;
  zoom = 1;
  // Or Enter would press the last class again, and number keys would go into a field.
  if (hadFocus) byId("case").focus({ preventScroll: true });
}

function rowOf(features, cut) {
  const fields = Object.entries(features).map(([name, value]) => {
    const isMissing = value === null || value === "";
    const cell = isMissing ? html("dd", { class: "quiet" }, "missing") : html("dd", {}, `${value}`);
    const layout = String(value).length > LONG_TEXT ? { class: "long" } : {};
    const rest = cut.includes(name) ? html("dd", { class: "quiet" }, "The rest was not kept.") : "";
    return html("div", { "data-name": name, ...layout }, html("dt", {}, name), cell, rest);
  });
  return html("dl", { class: "row" }, ...fields);
}

function pictureOf(content) {
  const image = html("img", { alt: "The image to label", src: URL.createObjectURL(content) });
  const picture = html("div", { class: "picture" }, image);
  image.addEventListener("load", () => {
    picture.style.setProperty("--shape", `${image.naturalWidth / image.naturalHeight}`);
    picture.classList.toggle("coarse", image.naturalWidth < COARSE_PIXELS);
    URL.revokeObjectURL(image.src);
  });
  picture.addEventListener("click", (event) => {
    zoomBy(zoom < MOST_ZOOM / 2 ? 2 : 1 / zoom, event);
    byId("case").focus({ preventScroll: true });
  });
  return picture;
}

// The point that was clicked, or else the middle, stays where it is.
export function zoomBy(factor, click) {
  if (!picture) return;
  const [frame, before] = [picture.parentElement, picture.getBoundingClientRect()];
  const view = frame.getBoundingClientRect();
  const x = click?.clientX ?? view.left + view.width / 2;
  const y = click?.clientY ?? view.top + view.height / 2;
  zoom = clamp(zoom * factor, 1, MOST_ZOOM);
  picture.style.setProperty("--zoom", zoom);
  const after = picture.getBoundingClientRect();
  frame.scrollLeft += after.left + ((x - before.left) / before.width) * after.width - x;
  frame.scrollTop += after.top + ((y - before.top) / before.height) * after.height - y;
}

/** @param {Api.Part[]} parts Strongest first. */
export function markParts(parts) {
  const weighed = parts.map((each) => ({ ...each, weight: each.effect / parts[0].effect }));
  const regions = weighed.filter(({ box }) => box).map(regionOf);
  picture?.replaceChildren(picture.firstChild, ...regions.reverse());
  for (const field of byId("input").querySelectorAll("div")) {
    const { name } = field.dataset;
    const whole = weighed.find(({ part, column }) => part === name && !column);
    if (whole) weigh(field, whole.weight);
    const words = weighed.filter(({ column }) => column && column === name);
    if (words.length) markWords(field.querySelector("dd"), words);
  }
}

function weigh(element, weight) {
  element.style.setProperty("--weight", weight);
  return element;
}

function markWords(cell, words) {
  const weights = new Map(words.map(({ part, weight }) => [part, weight]));
  const longestFirst = [...weights.keys()].sort((first, second) => second.length - first.length);
  const escaped = longestFirst.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  const pieces = cell.textContent.split(new RegExp(`${EDGE}(${escaped.join("|")})${EDGE}`, "u"));
  const marked = (piece) => weigh(html("mark", {}, piece), weights.get(piece));
  cell.replaceChildren(...pieces.map((piece, at) => (at % 2 ? marked(piece) : piece)));
}

function regionOf({ box, weight }) {
  const [left, top, right, bottom] = box;
  const region = html("div", { class: "region" });
  region.style.inset = [top, 1 - right, 1 - bottom, left].map((at) => `${100 * at}%`).join(" ");
  return weigh(region, weight);
}

// Choosing a label: by its key, by a click, or by searching. A search can also add a class.

import { byId, html, onSingleClick } from "./elements.js";
import { clamp } from "./numbers.js";
import { label, noteSlot } from "./review-queue.js";
import { state, watch } from "./state.js";
import { tabStorage } from "./storage.js";

const DIGITS = [..."1234567890"];
const MOST_WITH_KEYS = 20; // Among more classes, people search.
const MOST_SHOWN = 200;

const [search, note] = [byId("search"), byId("note")];
const meanings = new Map(); // The first class that each key stood for on this page.
let keys = new Map(); // The class of each key that labels now.
let buttons = [];
let chosen = -1; // Which of them Enter would press.

export function startClasses() {
  watch(["classes"], assignKeys);
  watch(["current"], ({ current }) => {
    note.value = (current && tabStorage.get(noteSlot(current))) ?? "";
    search.value = "";
  });
  watch(["classes", "current"], showClasses);
  note.addEventListener("input", () => tabStorage.set(noteSlot(state.current), note.value));
  search.addEventListener("input", showClasses);
  search.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing || !(step || event.key === "Enter")) return;
    event.preventDefault();
    if (step) choose(clamp(chosen + step, 0, buttons.length - 1));
    else buttons[chosen]?.click();
  });
}

export const classOnKey = (key) => keys.get(key);

// When the classes change, a key may cease to label, but it never comes to mean another class.
/** @param {State} state */
function assignKeys({ classes }) {
  const offered = keysFor(classes);
  for (const [key, name] of offered) if (!meanings.has(key)) meanings.set(key, name);
  keys = new Map(offered.filter(([key, name]) => meanings.get(key) === name));
}

// A digit labels only where it cannot be the start of a search, as the 4 of "401k" is.
function keysFor(classes) {
  const numbered = classes.filter((name) => /^\s*\d/.test(name));
  // Grades such as 3 to 9 are on their own digits.
  if (numbered.length) {
    const isGraded = numbered.every((name) => /^\d$/.test(name));
    return isGraded ? numbered.map((name) => [name, name]) : [];
  }
  const most = classes.some((name) => /\d/.test(name)) ? DIGITS.length : MOST_WITH_KEYS;
  if (classes.length > most) return [];
  return classes.slice(0, DIGITS.length).map((name, place) => [DIGITS[place], name]);
}

function showClasses() {
  const typed = search.value.trim();
  const found = typed ? matches(typed) : state.classes;
  buttons = found.slice(0, MOST_SHOWN).map((name) => {
    const key = !typed && DIGITS.find((digit) => keys.get(digit) === name);
    const hint = key ? html("kbd", { "aria-hidden": true }, key) : "";
    return buttonFor(name, key ? { "aria-keyshortcuts": key } : {}, hint, html("bdi", {}, name));
  });
  if (typed && !found.some((name) => plain(name) === plain(typed))) {
    buttons.push(buttonFor(typed, { class: "new" }, `Add “${typed}” as a new class`));
  }
  byId("classes").replaceChildren(...buttons);
  // A slip of the finger and Enter must not make a class, so that button is never chosen unasked.
  choose(typed && found.length ? 0 : -1);
}

function buttonFor(name, attributes, ...children) {
  const button = html("button", { type: "button", ...attributes }, ...children);
  onSingleClick(button, () => label(name));
  return button;
}

function choose(place) {
  buttons[chosen]?.classList.remove("chosen");
  chosen = place;
  buttons[place]?.classList.add("chosen");
  buttons[place]?.scrollIntoView({ block: "nearest" });
}

// The names with every word that was typed: an exact one first, and then those that begin so.
function matches(typed) {
  const wanted = plain(typed);
  const rank = (name) =>
    [name === typed, plain(name) === wanted, plain(name).startsWith(wanted)].filter(Boolean).length;
  return state.classes
    .filter((name) => wanted.split(" ").every((word) => plain(name).includes(word)))
    .sort((first, second) => rank(second) - rank(first));
}

const plain = (text) =>
  text
    .normalize("NFKD")
    .replace(/[\u0300-\u036f]/g, "")
    .replace(/[\s_]+/g, " ")
    .toLowerCase();

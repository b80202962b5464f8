// Take an image that is chosen, dropped, pasted or picked from the samples.

import { decideImage, getSamples } from "./api.js";
import { byId, html, show } from "./elements.js";
import { state, watch } from "./state.js";
import { runTrial } from "./trial.js";

const zone = byId("drop-zone");
const picker = byId("image-file");
const picture = byId("chosen-image");

const takesImages = () => state.model?.input.kind === "image" && !state.locked;

export function startImageInput() {
  zone.addEventListener("click", () => picker.click());
  picker.addEventListener("change", () => {
    tryImage(picker.files[0]);
    picker.value = ""; // So that the same file can be chosen again.
  });
  document.addEventListener("paste", (event) => tryImage(event.clipboardData.files[0]));
  // The whole page takes a drop, since a near miss would make the browser leave for the file.
  for (const type of ["dragover", "dragleave", "drop"]) document.addEventListener(type, onDrag);
  picture.addEventListener("error", () => (picture.hidden = true)); // Browsers cannot show TIFF.
  picture.addEventListener("load", () => {
    picture.hidden = false;
    picture.classList.toggle("coarse", picture.naturalWidth < 100);
  });
  watch(["model"], reset);
}

function onDrag(event) {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  zone.classList.toggle("ready", event.type === "dragover");
  if (event.type === "drop") tryImage(event.dataTransfer.files[0]);
}

function tryImage(file) {
  if (!file || !takesImages()) return;
  URL.revokeObjectURL(picture.src);
  picture.src = URL.createObjectURL(file);
  show(byId("image-hint"), file.name);
  runTrial(decideImage(file));
}

/** @param {State} state */
async function reset({ model }) {
  byId("image-input").hidden = model.input.kind !== "image";
  byId("samples").hidden = picture.hidden = true;
  if (model.input.kind !== "image") return;
  const { size, channels, framing } = model.input;
  const colour = channels === 1 ? "grey" : "colour";
  const [height, width] = framing?.crop ?? [size, size];
  show(byId("image-hint"), `The model sees it at ${width} × ${height} pixels, in ${colour}.`);

  const samples = await getSamples().catch(() => null);
  if (model !== state.model || String(samples?.classes) !== String(model.classes)) return;
  byId("sample-list").replaceChildren(...samples.images.map(sampleButton));
  byId("samples").hidden = false;
}

function sampleButton({ label, png }) {
  const bytes = Uint8Array.from(atob(png), (character) => character.charCodeAt(0));
  const file = new File([bytes], `${label}.png`, { type: "image/png" });
  const thumbnail = html("img", { src: URL.createObjectURL(file), alt: "", class: "coarse" });
  const button = html("button", { type: "button" }, thumbnail, label);
  button.addEventListener("click", () => tryImage(file));
  return button;
}

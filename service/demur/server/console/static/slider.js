// Make a chart a slider from 0 to 100, for mouse, touch and keyboard.

import { shareAcross } from "./plot.js";

const ARROWS = { ArrowRight: 1, ArrowUp: 1, ArrowLeft: -1, ArrowDown: -1 };
const CHANGES = { ...ARROWS, PageUp: 10, PageDown: -10, Home: -100, End: 100 };
const SLOP_PIXELS = 6;

// `stops()` gives the places at which it can rest, and `place()` the one that keys move from.
export function makeSlider(host, { stops, place, onMove, onCancel }) {
  let press = null;
  const follow = (event) => onMove(nearest(stops(), 100 * shareAcross(host, event.clientX)));

  host.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    host.setPointerCapture(event.pointerId);
    // A finger may be about to scroll the page, so it must first move sideways or lift.
    press = { x: event.clientX, drags: event.pointerType !== "touch" };
    if (press.drags) follow(event);
  });
  host.addEventListener("pointermove", (event) => {
    if (!press) return;
    press.drags ||= Math.abs(event.clientX - press.x) > SLOP_PIXELS;
    if (press.drags) follow(event);
  });
  host.addEventListener("pointerup", (event) => press && follow(event));
  host.addEventListener("lostpointercapture", ({ target }) => {
    if (target === host) press = null;
  });

  host.addEventListener("keydown", (event) => {
    if (event.key === "Escape") return onCancel();
    const change = CHANGES[event.key];
    if (!change || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const ahead = stops().filter((stop) => (stop - place()) * change > 0);
    if (ahead.length) onMove(nearest(ahead, place() + change));
  });
}

const nearest = (stops, to) =>
  stops.reduce((best, stop) => (Math.abs(stop - to) < Math.abs(best - to) ? stop : best));

// How figures are written.

export const UNKNOWN = "–";

export const count = (number) => number.toLocaleString("en");

export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function percent(share, decimals = 1) {
  return share === null ? UNKNOWN : `${(100 * share).toFixed(decimals)}%`;
}

// Twelve digits first, or 0.07 * 100 would be rounded up to 8.
export const roundedUp = (value, decimals) =>
  Math.ceil(Number((value * 10 ** decimals).toPrecision(12))) / 10 ** decimals;

// Upwards, so that what is shown still holds.
export function percentBound(bound, decimals = 1) {
  return bound === null ? UNKNOWN : percent(roundedUp(bound, decimals + 2), decimals);
}

export const percentInterval = (lower, upper) =>
  `${percent(-roundedUp(-lower, 3))} to ${percentBound(upper)}`;

// A cost, in whatever unit and of whatever size.
export const amount = (value, digits = 15) =>
  value.toLocaleString("en", { maximumSignificantDigits: digits });

// For a share that somebody chose, which is never rounded: 80%, 2.75%.
export const exactPercent = (share) => `${Number((100 * share).toPrecision(12))}%`;

export function score(value, digits = 3) {
  if (value === null) return UNKNOWN;
  if (value !== 0 && Math.abs(value) < 1e-4) return value.toExponential(digits - 2);
  return String(Number(value.toPrecision(digits)));
}

// With enough digits that a score just above its threshold does not read as equal to it.
export function scoresApart(first, second) {
  let digits = 3;
  while (first !== second && digits < 17 && score(first, digits) === score(second, digits))
    digits++;
  return [score(first, digits), score(second, digits)];
}

/** @param {Intl.DateTimeFormatOptions} style */
export const moment = (time, style = { dateStyle: "medium", timeStyle: "short" }) =>
  new Date(time).toLocaleString(undefined, style);

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

// What a page keeps in the browser: for as long as the tab lives, or beyond.

// Services under different prefixes of one host share the browser's storage.
const PREFIX = `demur ${location.pathname} `;

export const tabStorage = open("sessionStorage");
export const lastingStorage = open("localStorage");

/** @param {"sessionStorage" | "localStorage"} kind */
function open(kind) {
  let items = {};
  try {
    items = window[kind] ?? items;
  } catch {
    // The browser blocks site data, so things last until the page is left.
  }
  return {
    names: () =>
      Object.keys(items)
        .filter((name) => name.startsWith(PREFIX))
        .map((name) => name.slice(PREFIX.length)),
    get: (name) => JSON.parse(items[PREFIX + name] ?? "null"),
    set(name, value) {
      items[PREFIX + name] = JSON.stringify(value);
    },
    remove: (name) => delete items[PREFIX + name],
  };
}

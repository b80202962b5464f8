// What the panels share. They never call each other: one updates, and the others watch.

export const state = {
  /** @type {Api.ModelReply} */
  model: null,
  /** @type {Api.PolicyState} Always for `model`. */
  inForce: null,
  /** @type {Api.Quality} Null while it cannot be read. */
  quality: null,
  outage: null, // Why the service cannot be read
  locked: null, // The refusal, while reading needs a key that the tab lacks
  keys: {}, // By role: `api`, `review` and `admin`
  /** @type {Api.Decision} The last trial's. */
  decision: null,
  // The `kind` of policy that the user is working on. With it comes a `coverage` picked on the
  // curve, or a `target` typed in full, or `isTyping`, or nothing while a field is empty or bad.
  // Its `options` are those that the user has changed, or null while one is bad.
  wanted: null,
  /** @type {Api.PolicyState & {wanted: object}} The dry run's reply. */
  preview: null,

  // The review page's own.
  reviewer: null, // The name, which is empty while the page asks for one
  isNamedByProxy: false,
  /** @type {Api.Case & {input: {features?: object, cut?: string[], image?: Blob, absence?: string}}} */
  current: null,
  target: null, // The name of what is asked
  classes: [],
  remaining: null,
  labelled: [], // What can be undone, oldest first
  unsaved: [], // The labels and undos that the service has yet to acknowledge
  refused: [], // Those that it will never take, in words
  lastAct: "", // What the reviewer last did, in words
  pause: null, // Why the page holds no case and asks for none
  isFetching: true,
};

const watchers = [];

/** @param {Partial<State>} changes */
export function update(changes) {
  const changed = Object.keys(changes).filter((name) => state[name] !== changes[name]);
  Object.assign(state, changes);
  for (const { names, react } of watchers) {
    if (names.some((name) => changed.includes(name))) react(state);
  }
}

/** @type {(names: (keyof State)[], react: (state: State) => void) => void} */
export function watch(names, react) {
  watchers.push({ names, react });
}

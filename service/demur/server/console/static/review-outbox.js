// Labels and undos on their way to the service. The browser keeps each until it is acknowledged,
// so they outlive a reload or a closed tab. Each has a key, which the service takes only once.

import { postAsReviewer } from "./api.js";
import { state, update } from "./state.js";
import { lastingStorage } from "./storage.js";

// They say nothing against the request itself.
const PASSING = [401, 403, 408, 429];

// Each is stored by itself, so that two tabs never write over each other. Their keys sort by time.
export const allUnsaved = () => lastingStorage.names().sort().map(lastingStorage.get);

export function enqueue(feedback, title) {
  const time = Math.max(Date.now(), (allUnsaved().at(-1)?.time ?? 0) + 1);
  const key = `${time} ${Math.random()}`;
  lastingStorage.set(key, { time, feedback: { ...feedback, key }, title });
  publish();
}

// In order, or an undo could overtake its label. Throws if the rest must wait.
export async function sendUnsaved() {
  while (publish().length) {
    const [{ feedback, title }] = state.unsaved;
    try {
      await postAsReviewer("feedback", feedback);
    } catch (error) {
      if (!error.code || error.status >= 500 || PASSING.includes(error.status)) throw error;
      update({
        refused: [...state.refused, `Not saved: ${title}. The service says: ${error.message}.`],
        labelled: state.labelled.filter(
          (each) => each.feedback.decision_id !== feedback.decision_id,
        ),
        lastAct: "",
      });
    }
    lastingStorage.remove(feedback.key);
  }
}

// Another person's must wait for them, since a signing-in proxy would give them this one's name.
function publish() {
  const unsaved = allUnsaved().filter(({ feedback }) => feedback.reviewer === state.reviewer);
  update({ unsaved });
  return unsaved;
}

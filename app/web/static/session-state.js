// State that survives a reload: the open conversation's id, and text that the server doesn't have.

const STORAGE_KEY = "rapport.chat";

let state = {};
let persistState;

export const getState = (key) => state[key] ?? null;

/** A `value` of null deletes `key`. */
export function setState(key, value) {
  if (getState(key) === (value ?? null)) return;
  state[key] = value ?? undefined;
  persistState(JSON.stringify(state));
}

/**
 * `persist` receives the serialized state on each change. `serializedState` is its last, or null.
 */
export function initState(serializedState, persist) {
  state = JSON.parse(serializedState ?? "{}");
  persistState = persist;
}

export function initStateFromSessionStorage() {
  const persist = (serializedState) => sessionStorage.setItem(STORAGE_KEY, serializedState);
  initState(sessionStorage.getItem(STORAGE_KEY), persist);
}

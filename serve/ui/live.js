// Keeping a page up to date.

import { Refused } from "./api.js";

const troubles = new Map();

/**
 * Runs `work` now, and again `seconds` after each run, until `signal` aborts or it returns "done".
 * `work` gets a signal of its own, and a function that takes back its last run's error early.
 * It rests while the tab is hidden, since a browser has only six connections to one server.
 * The function that it returns brings the next run forward.
 */
export function repeat(signal, seconds, work) {
  let turn, timer;
  const rest = () => {
    turn?.abort();
    clearTimeout(timer);
  };
  const run = async () => {
    rest();
    if (signal.aborted || document.hidden) return;
    const mine = (turn = new AbortController()).signal;
    let outcome;
    try {
      outcome = await work(mine, () => report(run, null));
      report(run, null);
    } catch (error) {
      if (!mine.aborted) report(run, error);
    }
    if (!mine.aborted && outcome !== "done") timer = setTimeout(run, seconds * 1000);
  };
  document.addEventListener("visibilitychange", run, { signal });
  signal.addEventListener("abort", () => {
    rest();
    report(run, null);
  });
  run();
  return run;
}

function report(source, error) {
  if (error?.status === 401) dispatchEvent(new Event("signed-out"));
  else if (error instanceof Refused) troubles.set(source, error.message);
  else if (error) troubles.set(source, `Not up to date (${error.message}). Trying again.`);
  else troubles.delete(source);
  document.getElementById("trouble").textContent = [...new Set(troubles.values())].join(" ");
}

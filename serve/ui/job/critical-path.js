// The tasks that decide how long a job takes: the last to end, what that waited for, and so on.

const STILL_OPEN = Number.MAX_SAFE_INTEGER;

export function criticalPath(root) {
  const path = new Set([root]);
  for (const task of path) {
    for (const child of task.steps ? chainOfSteps(task) : chainOfCalls(task)) path.add(child);
  }
  return path;
}

// By place in the log, since events that are committed together share a time.
const end = (task) => task.finished?.seq ?? STILL_OPEN;

const lastToEnd = (tasks) =>
  tasks.reduce((last, task) => (end(task) > end(last) ? task : last), tasks[0]);

function* chainOfSteps({ children }) {
  for (let step = lastToEnd([...children.values()]); step; step = lastToEnd(step.needs)) yield step;
}

function* chainOfCalls({ children }) {
  let before = STILL_OPEN;
  for (const child of [...children.values()].sort((a, b) => end(b) - end(a))) {
    if (end(child) > before) continue;
    yield child;
    before = child.created.seq;
  }
}

// A job and its tasks, folded from the job's events as the supervisor folds them.

export const FINISHED = new Set(["completed", "failed", "canceled", "skipped"]);

const LIVE_CHARS = 4000;

export class Job {
  request = null;
  state = "queued";
  paused = false;
  cursor = 0;
  updated = 0;
  tasks = [];
  questions = new Map();
  amendments = [];

  get root() {
    return this.tasks[0];
  }

  apply(event) {
    FOLDS[event.kind]?.(this, this.tasks[event.task], event);
    if (event.seq) [this.cursor, this.updated] = [event.seq, event.at];
  }
}

class Task {
  children = new Map();
  /** Each state that it has been in, and since when. */
  phases = [];
  /** Each try of each call, in order. */
  calls = [];
  latestTries = new Map();
  questions = new Set();
  answers = [];
  /** Its descendants' included. */
  usage = { input_tokens: 0, output_tokens: 0, cost: 0 };
  attempts = 0;
  /** The words of a model that is still writing, or a tool's progress. */
  live = "";

  constructor(parent, name, agent, order, event) {
    Object.assign(this, { parent, name, agent, order, number: event.task });
    this.depth = parent ? parent.depth + 1 : 0;
    this.move("ready", event);
  }

  get state() {
    return this.phases.at(-1).state;
  }

  get created() {
    return this.phases[0];
  }

  get finished() {
    return FINISHED.has(this.state) ? this.phases.at(-1) : null;
  }

  get label() {
    if (this.parent?.items) return `${this.parent.name}[${this.name}]`;
    return this.parent?.steps ? this.name : this.agent;
  }

  /** The sibling steps whose outputs it needs. */
  get needs() {
    const names = this.parent?.steps?.get(this.name)?.needs ?? [];
    return names.map((name) => this.parent.children.get(name)).filter(Boolean);
  }

  *lineage() {
    for (let task = this; task; task = task.parent) yield task;
  }

  move(state, { at, seq }) {
    this.phases.push({ state, at, seq });
    this.live = "";
  }
}

const FOLDS = {
  submitted(job, _, event) {
    const { order } = (job.request = event.request);
    job.tasks.push(new Task(null, order.to, order.to, order, event));
  },
  created(job, _, event) {
    const parent = job.tasks[event.parent];
    const order =
      parent.steps || parent.items
        ? { text: event.text ?? parent.order.text, input: event.value ?? parent.order.input }
        : parent.latestTries.get(event.name).arguments;
    const task = new Task(parent, event.name, event.agent, order, event);
    job.tasks.push(task);
    parent.children.set(event.name, task);
  },
  expanded(_, task, event) {
    task.steps = event.plan && new Map(Object.entries(event.plan.steps));
    task.items = event.value;
    task.move("waiting", event);
  },
  started(_, task, event) {
    task.attempts += 1;
    task.worker = event.worker;
    task.move("running", event);
  },
  released: (_, task, event) => task.move(event.reason === "parked" ? "waiting" : "ready", event),
  woken: (_, task, event) => task.move("ready", event),
  began(_, task, event) {
    const made = { ...event.call, arguments: event.value, at: event.at };
    task.calls.push(made);
    task.latestTries.set(made.key, made);
  },
  ended(_, task, { key, at, value, error, usage }) {
    Object.assign(task.latestTries.get(key), { ended: at, value, error, usage });
    task.live = "";
    for (const payer of usage ? task.lineage() : []) {
      for (const part in payer.usage) payer.usage[part] += usage[part];
    }
  },
  noted(_, task, { topic, value }) {
    if (task) task.live = (topic === "delta" ? task.live + value : value).slice(-LIVE_CHARS);
  },
  asked(job, task, { question }) {
    job.questions.set(question.id, question);
    task.questions.add(question.id);
  },
  answered(job, task, { question, answer }) {
    task.answers.push({ ...answer, question: job.questions.get(question) });
    job.questions.delete(question);
    task.questions.delete(question);
  },
  reassigned(job, task, event) {
    task.agent = event.agent;
    withdrawQuestions(job, task);
    task.move("ready", event);
  },
  finished(job, task, event) {
    [task.output, task.error] = [event.value, event.error];
    withdrawQuestions(job, task);
    task.move(event.state, event);
  },
  reopened(_, task, event) {
    const isExpanded = task.steps || task.items;
    for (const [name, child] of isExpanded ? task.children : []) {
      const hasRun = child.attempts || child.steps || child.items || child.state === "completed";
      if (!hasRun) task.children.delete(name);
    }
    task.error = null;
    task.move(isExpanded ? "waiting" : "ready", event);
  },
  moved: (job, _, event) => (job.state = event.state),
  paused: (job, _, event) => (job.paused = event.value),
  amended: (job, _, event) => job.amendments.push(event.value),
};

function withdrawQuestions(job, task) {
  for (const id of task.questions) job.questions.delete(id);
  task.questions.clear();
}

/** A task's state as people think of it, where waiting for a person stands out. */
export const shownState = (task) => (task.questions.size ? "input-required" : task.state);

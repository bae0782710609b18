// One job, live.

import { events, jobPath, post, query } from "../api.js";
import { h, show } from "../dom.js";
import { clip, cost, duration, moment, now, tokens } from "../format.js";
import { criticalPath } from "../job/critical-path.js";
import { files } from "../job/files.js";
import { graph, revealStep } from "../job/graph.js";
import { FINISHED, Job } from "../job/log.js";
import { taskDetails } from "../job/task.js";
import { Timeline } from "../job/timeline.js";
import { repeat } from "../live.js";
import { questionForms } from "../question.js";
import { badge, button, card, facts, jobLink } from "../widgets.js";

const DRAW_EVERY_MS = 150;

export function jobPage(root, { id, parameters, caller, signal }) {
  const job = new Job();
  let chosen = Number(parameters.task ?? 0);
  let revealed = null;
  let isDrawDue = false;

  const select = (task) => {
    chosen = task.number;
    history.replaceState(null, "", jobLink(id, chosen));
    draw();
  };
  const act = async (verb, task) => {
    await post(`${jobPath(id)}/${verb}${query({ task })}`);
    follow();
  };
  const timeline = new Timeline(select);
  const [top, steps, details] = [0, 1, 2].map(() => h("div", { class: "page" }));
  const left = h("div", { class: "page" }, steps, timeline.element, files(id));
  const columns = h("div", { class: "columns" }, left, details);

  function draw() {
    if (!job.root || signal.aborted) return;
    const end = FINISHED.has(job.state) ? job.updated : Math.max(now(), job.updated);
    const selected = job.tasks[chosen] ?? job.root;
    const view = { job, selected, end, critical: criticalPath(job.root) };
    const forms = questionForms(id, [...job.questions.values()], caller, drawSoon);
    if (!top.isConnected) root.append(top, columns);
    show(top, heading(view, act), job.questions.size > 0 && card("Waiting for you", forms));
    show(steps, graph(job, selected, view.critical, select));
    if (selected !== revealed && steps.hasChildNodes()) {
      revealed = selected;
      revealStep(steps);
    }
    show(details, taskDetails(view, taskActions(view, act), draw));
    timeline.show(view);
  }

  function drawSoon() {
    if (isDrawDue) return;
    isDrawDue = true;
    setTimeout(() => {
      isDrawDue = false;
      draw();
    }, DRAW_EVERY_MS);
  }

  // The stream ends with the job, but anyone may yet retry one that did not complete.
  const follow = repeat(signal, 2, async (turn, recovered) => {
    for await (const batch of events(id, job.cursor, turn)) {
      if (turn.aborted) break;
      for (const event of batch) job.apply(event);
      recovered();
      drawSoon();
    }
    return job.state === "completed" && "done";
  });
  repeat(signal, 1, () => FINISHED.has(job.state) || drawSoon());
}

function heading({ job, end }, act) {
  const { request, root } = job;
  const cancel = () => confirm("Cancel this job?") && act("cancel");
  const actions = FINISHED.has(job.state)
    ? job.state !== "completed" && button("Retry", () => act("retry"), "primary")
    : [
        job.paused ? button("Resume", () => act("resume")) : button("Pause", () => act("pause")),
        button("Cancel job", cancel, "danger"),
      ];
  return [
    h(
      "div",
      { class: "row" },
      h("h1", {}, clip(request.order.text.trim(), 100) || request.order.to),
      h("span", { role: "status", "aria-label": "State" }, badge(job.state)),
      h("div", { class: "row pushed" }, actions),
    ),
    facts({
      To: request.order.to,
      Caller: request.caller,
      Submitted: moment(root.created.at),
      Time: duration(end - root.created.at),
      Tokens: tokens(root.usage),
      Cost: cost(root.usage),
      Id: h("code", {}, request.id),
    }),
  ];
}

function taskActions({ job, selected: task }, act) {
  const cancel = () => confirm(`Cancel ${task.label}?`) && act("cancel", task.number);
  const fork = async () => {
    const made = await post(`${jobPath(job.request.id)}/forks`, { step: task.name });
    location.hash = jobLink(made.id);
  };
  const isStep = task.parent === job.root && job.root.steps?.has(task.name);
  if (task.parent && !task.finished) return button("Cancel task", cancel, "danger pushed");
  return isStep && FINISHED.has(job.state) && button("Fork from here", fork, "pushed");
}

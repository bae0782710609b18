// One task: what it was told, the calls that it made, and what came of it.

import { h } from "../dom.js";
import { cost, count, duration, plural, tokens } from "../format.js";
import { asText } from "../json.js";
import { badge, button, facts, failure, value } from "../widgets.js";
import { shownState } from "./log.js";

const CALLS_AT_ONCE = 100;
const MOST_NEEDS = 20;
const SKILL = "skill:";

/** Calls' contents are drawn only once they are opened, since they may be megabytes. */
const opened = new WeakSet();
const callsShown = new WeakMap();

export function taskDetails({ job, selected: task, end }, actions, redraw) {
  const skills = task.calls.filter((it) => it.name.startsWith(SKILL) && !it.error);
  return h(
    "section",
    { class: "card", "aria-label": "Task", "data-key": task.number },
    h("div", { class: "row" }, h("h2", {}, task.label), badge(shownState(task)), actions),
    facts({
      Agent: task.agent,
      Time: duration((task.finished?.at ?? end) - task.created.at),
      Tokens: tokens(task.usage),
      Cost: cost(task.usage),
      Attempts: task.attempts || null,
      Worker: task.worker ?? null,
      Skills: [...new Set(skills.map((it) => it.name.slice(SKILL.length)))].join(", ") || null,
    }),
    failure(task.error),
    value("Output", task.output),
    value("Now", task.live),
    envelope(job, task),
    value("Answers", task.answers.map(exchange).join("\n\n")),
    calls(task, end, redraw),
  );
}

function envelope(job, task) {
  const { needs } = task.parent?.items ? task.parent : task;
  return [
    value("Text", task.order.text),
    value("Input", task.order.input),
    value("Item", task.parent?.items?.[task.name]),
    needs.slice(0, MOST_NEEDS).map((need) => value(`From ${need.name}`, need.output)),
    needs.length > MOST_NEEDS && h("small", {}, `It needs ${count(needs.length)} steps in all.`),
    value("Output schema", task.order.output ?? task.parent?.steps?.get(task.name)?.output),
    value("Amendments", job.amendments.join("\n")),
  ];
}

const exchange = ({ question, by, action, value }) =>
  `${question.text}\n${by} (${action})${value === undefined ? "" : `: ${asText(value)}`}`;

function calls(task, end, redraw) {
  if (!task.calls.length) return null;
  const shown = callsShown.get(task) ?? CALLS_AT_ONCE;
  const more = () => {
    callsShown.set(task, shown + CALLS_AT_ONCE);
    redraw();
  };
  return h(
    "div",
    { class: "calls", "data-key": "calls" },
    h("h3", {}, plural(task.calls.length, "call")),
    task.calls.length > shown && button("Show earlier calls", more),
    task.calls
      .map((call, index) => [call, index])
      .slice(-shown)
      .map(([call, index]) => callDetails(call, index, task.finished?.at ?? end, redraw)),
  );
}

function callDetails(call, index, end, redraw) {
  const open = () => {
    opened.add(call);
    redraw();
  };
  const state = call.error ? "failed" : call.ended ? "completed" : "running";
  const notes = [
    call.effect && "side effect",
    call.usage && `${tokens(call.usage)} tokens`,
    call.usage?.cost && cost(call.usage),
    duration((call.ended ?? end) - call.at),
  ];
  return h(
    "details",
    { "data-key": index, ontoggle: open },
    h(
      "summary",
      {},
      h("i", { class: `dot ${state}`, title: state }),
      h("small", {}, call.kind),
      h("span", {}, call.name),
      h("small", { class: "pushed" }, notes.filter(Boolean).join(" · ")),
    ),
    opened.has(call) && [
      value("Arguments", call.arguments),
      call.kind === "model" && call.value ? reply(call.value) : value("Result", call.value),
      failure(call.error),
    ],
  );
}

const reply = ({ text, calls = [] }) => [
  value("Reply", text),
  value("Calls", calls.map((it) => `${it.name}(${it.arguments})`).join("\n")),
];

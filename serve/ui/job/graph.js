// A workflow or plan as boxes and arrows.

import { h, svg } from "../dom.js";
import { clip, count } from "../format.js";
import { card } from "../widgets.js";
import { layOut } from "./layout.js";
import { shownState } from "./log.js";

const [WIDTH, HEIGHT, ACROSS, DOWN] = [168, 46, 216, 58];

/** Draws the plan that the selected task runs or belongs to, or else the job's latest. */
export function graph(job, selected, critical, select) {
  const lineage = [...selected.lineage()];
  const workflow = lineage.find((it) => it.steps) ?? job.tasks.findLast((it) => it.steps);
  if (!workflow) return null;
  const focus = lineage.find((it) => it.parent === workflow);
  const { columns, shown } = layOut(workflow.steps, focus?.name);
  const width = (columns.length - 1) * ACROSS + WIDTH;
  const height = Math.max(...columns.map((it) => it.length)) * DOWN;
  const x = (place) => place.column * ACROSS;
  const y = (place) => height / 2 + place.row * DOWN;
  const isCritical = (place) => critical.has(workflow.children.get(place.name));

  const arrow = (from, to) => {
    const [start, middle] = [x(from) + WIDTH, x(to) - (ACROSS - WIDTH) / 2];
    const ending = to.isStep ? "m-6 -4l6 4l-6 4" : `h${WIDTH}`;
    const curve = `C${middle} ${y(from)} ${middle} ${y(to)} ${x(to) - 6} ${y(to)}h6`;
    const isOnPath = to.isStep && isCritical(from) && isCritical(to);
    return svg("path", {
      d: `M${start} ${y(from)}${curve}${ending}`,
      class: isOnPath && "critical",
    });
  };
  const box = (place) => {
    const task = workflow.children.get(place.name);
    const state = task ? shownState(task) : "pending";
    const agent = task?.agent ?? workflow.steps.get(place.name).agent;
    return h(
      "button",
      {
        class: `step ${state}`,
        style: `left: ${x(place)}px; top: ${y(place) - HEIGHT / 2}px`,
        title: place.name,
        disabled: !task,
        "aria-current": task && task === focus && "true",
        "data-key": place.name,
        onclick: () => select(task),
      },
      h("b", {}, place.name),
      h(
        "small",
        {},
        task?.items ? progress(task) : clip(agent, 12),
        " · ",
        state.replace("-", " "),
      ),
    );
  };
  const places = columns.flat();
  const arrows = places.map((to) => to.from.map((from) => arrow(from, to)));
  return card(
    `Steps of ${workflow.label}`,
    shown < workflow.steps.size &&
      h("small", {}, `The ${shown} of ${count(workflow.steps.size)} nearest your selection`),
    h(
      "div",
      { class: "scrolls graph" },
      h(
        "div",
        { style: `width: ${width}px; --width: ${WIDTH}px; --height: ${HEIGHT}px` },
        svg("svg", { width, height, "aria-hidden": "true" }, arrows),
        places.filter((it) => it.isStep).map(box),
      ),
    ),
  );
}

function progress({ children, items }) {
  const done = [...children.values()].filter((it) => it.state === "completed");
  return `${count(done.length)} of ${count(items.length)}`;
}

/** Scrolls a graph that is larger than its frame to the selected step, or else to its first. */
export function revealStep(holder) {
  const step = holder.querySelector(".step[aria-current]") ?? holder.querySelector(".step");
  const frame = step?.closest(".graph");
  frame?.scrollTo(
    step.offsetLeft - (frame.clientWidth - WIDTH) / 2,
    step.offsetTop - (frame.clientHeight - HEIGHT) / 2,
  );
}

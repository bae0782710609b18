// The tree of tasks, each with a bar of what it did when. Only the rows in view are drawn.

import { h, show } from "../dom.js";
import { duration, plural } from "../format.js";
import { FINISHED, shownState } from "./log.js";

const ROW = 28;
const MOST_ROWS = 16;
const FILTERS = {
  "All tasks": () => true,
  "Critical path": (task, critical) => critical.has(task),
  Unfinished: (task) => !task.finished,
  Failed: (task) => task.state === "failed",
};
const LEGEND = {
  ready: "queued",
  running: "running",
  waiting: "waiting",
  critical: "critical path",
};

export class Timeline {
  #folded = new Set();
  #rows = [];
  #view;
  #select;
  #filter = h(
    "select",
    { "aria-label": "Show" },
    Object.keys(FILTERS).map((it) => new Option(it)),
  );
  #scale = h("div", { class: "scale" });
  #tree = h("div", { class: "tree", role: "tree", "aria-label": "Tasks", tabindex: 0 });
  element = h(
    "section",
    { class: "card", "aria-label": "Timeline" },
    h(
      "div",
      { class: "row" },
      h("h2", {}, "Timeline"),
      h(
        "small",
        { class: "row pushed legend" },
        Object.entries(LEGEND).map(([style, name]) =>
          h("span", {}, h("i", { class: style }), name),
        ),
      ),
      this.#filter,
    ),
    h("div", {}, this.#scale, this.#tree),
  );

  constructor(select) {
    this.#select = select;
    this.#filter.onchange = () => this.show(this.#view);
    this.#tree.onscroll = () => this.#draw();
    this.#tree.onkeydown = (event) => this.#steer(event);
  }

  /** `view` holds the `job`, its `selected` task, its `critical` path and the time of its `end`. */
  show(view) {
    const hasMoved = view.selected !== this.#view?.selected;
    if (hasMoved)
      for (const task of view.selected.parent?.lineage() ?? []) this.#folded.delete(task);
    this.#view = view;
    this.#rows = [...this.#unfolded(view.job.root)];
    this.#draw();
    if (hasMoved) this.#reveal(this.#rows.indexOf(view.selected));
  }

  *#unfolded(task) {
    yield task;
    if (this.#folded.has(task)) return;
    const keeps = FILTERS[this.#filter.value];
    const matters = (it) => keeps(it, this.#view.critical) || it.children.values().some(matters);
    for (const child of task.children.values()) if (matters(child)) yield* this.#unfolded(child);
  }

  #draw() {
    const { job, selected, end } = this.#view;
    const top = Math.min(Math.floor(this.#tree.scrollTop / ROW), this.#rows.length - MOST_ROWS);
    const first = Math.max(top - MOST_ROWS, 0);
    const rows = this.#rows.slice(first, first + 3 * MOST_ROWS).map((task) => this.#row(task));
    const style = `height: ${this.#rows.length * ROW}px; padding-top: ${first * ROW}px`;
    this.#tree.style.cssText = `max-height: ${MOST_ROWS * ROW}px; --row: ${ROW}px`;
    this.#tree.setAttribute("aria-activedescendant", `task-${selected.number}`);
    show(this.#tree, h("div", { style, role: "none" }, rows));
    const ticks = [0, 0.5, 1].map((part) => duration(part * (end - job.root.created.at)));
    show(
      this.#scale,
      h("span", {}, plural(job.tasks.length, "task")),
      h(
        "div",
        {},
        ticks.map((tick) => h("span", {}, tick)),
      ),
    );
  }

  #row(task) {
    const { selected, critical, end } = this.#view;
    const isOpen = !this.#folded.has(task);
    const hasChildren = task.children.size > 0;
    const state = shownState(task);
    return h(
      "div",
      {
        id: `task-${task.number}`,
        role: "treeitem",
        class: critical.has(task) && "critical",
        "data-key": task.number,
        "aria-label": `${task.label}, ${state}${critical.has(task) ? ", on the critical path" : ""}`,
        "aria-level": task.depth + 1,
        "aria-selected": String(task === selected),
        "aria-expanded": hasChildren && String(isOpen),
        onclick: () => this.#select(task),
      },
      h(
        "span",
        { class: "name", style: `padding-left: ${task.depth * 14}px` },
        h("span", { class: "twist", onclick: () => hasChildren && this.#fold(task, isOpen) }),
        h("i", { class: `dot ${state}`, title: state }),
        h("span", {}, task.label),
        task.label !== task.agent && h("small", {}, task.agent),
      ),
      h(
        "span",
        { class: "bars" },
        task.phases.map((_, index) => this.#bar(task, index)),
      ),
      h("small", {}, duration((task.finished?.at ?? end) - task.created.at)),
    );
  }

  #bar({ phases }, index) {
    const { job, end } = this.#view;
    const { state, at } = phases[index];
    if (FINISHED.has(state)) return null;
    const start = job.root.created.at;
    const seconds = (phases[index + 1]?.at ?? end) - at;
    const share = (time) => `${(100 * time) / (end - start || 1)}%`;
    const style = `left: ${share(at - start)}; width: ${share(seconds)}`;
    return h("i", { class: state, style, title: `${LEGEND[state]} for ${duration(seconds)}` });
  }

  #fold(task, isFolded) {
    if (isFolded) this.#folded.add(task);
    else this.#folded.delete(task);
    this.show(this.#view);
  }

  #reveal(index) {
    const [tree, top] = [this.#tree, index * ROW];
    if (index < 0) return;
    tree.scrollTop = Math.min(top, Math.max(tree.scrollTop, top + ROW - tree.clientHeight));
    this.#draw();
  }

  #steer(event) {
    const { selected } = this.#view;
    const [rows, at] = [this.#rows, this.#rows.indexOf(selected)];
    const goTo = (index) => this.#select(rows[Math.max(0, Math.min(index, rows.length - 1))]);
    const isOpen = selected.children.size > 0 && !this.#folded.has(selected);
    const act = {
      ArrowDown: () => goTo(at + 1),
      ArrowUp: () => goTo(at - 1),
      PageDown: () => goTo(at + MOST_ROWS),
      PageUp: () => goTo(at - MOST_ROWS),
      Home: () => goTo(0),
      End: () => goTo(Infinity),
      ArrowRight: () => (isOpen ? goTo(at + 1) : this.#fold(selected, false)),
      ArrowLeft: () => (isOpen ? this.#fold(selected, true) : goTo(rows.indexOf(selected.parent))),
    }[event.key];
    if (!act || event.altKey || event.metaKey) return;
    event.preventDefault();
    act();
  }
}

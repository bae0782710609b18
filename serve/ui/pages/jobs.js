// The jobs, newest first, a page at a time.

import { get, query } from "../api.js";
import { h, show } from "../dom.js";
import { cost, duration, moment, now, plural, tokens } from "../format.js";
import { FINISHED } from "../job/log.js";
import { repeat } from "../live.js";
import { badge, empty, field, jobLink, jobTitle, pager, table } from "../widgets.js";

const STATES = ["queued", "working", "input-required", "paused", "completed", "failed", "canceled"];
const COLUMNS = {
  Job: (job) => [jobTitle(job), h("small", {}, job.error?.message ?? job.questions[0]?.text)],
  State: (job) => badge(job.state),
  To: (job) => job.to,
  Caller: (job) => job.caller,
  Submitted: (job) => moment(job.created),
  Time: (job) => duration((FINISHED.has(job.state) ? job.updated : now()) - job.created),
  Tokens: (job) => tokens(job.usage),
  Cost: (job) => cost(job.usage),
};

export function jobsPage(root, { parameters, signal }) {
  const listing = h("div", { class: "page" });
  const filter = ({ currentTarget }) => {
    parameters = Object.fromEntries(new FormData(currentTarget));
    history.replaceState(null, "", `#/jobs${query(parameters)}`);
    refresh();
  };
  const recipients = choice("to", parameters.to ? [parameters.to] : [], parameters.to);
  const filters = h(
    "form",
    { class: "row pushed", onchange: filter },
    field("State", choice("state", STATES, parameters.state)),
    field("To", recipients),
  );
  show(root, h("div", { class: "row heading" }, h("h1", {}, "Jobs"), filters, finder()), listing);

  repeat(signal, 2, async (turn) => {
    const names = (await get("registry", {}, turn)).map((it) => it.name);
    show(recipients, options(new Set([...names, parameters.to || names[0]]), parameters.to));
    return "done";
  });
  const refresh = repeat(signal, 2, async (turn) => {
    const page = await get("jobs", { ...parameters, counted: true }, turn);
    const total = h("span", { class: "muted" }, plural(page.total, "job"));
    show(
      listing,
      page.jobs.length
        ? h(
            "div",
            { class: "card" },
            table(page.jobs, (job) => job.id, COLUMNS, "jobs"),
          )
        : empty("No jobs here. ", h("a", { href: "#/submit" }, "Submit one"), "."),
      h("div", { class: "row" }, total, pager("#/jobs", parameters, page.next)),
    );
  });
}

const choice = (name, values, chosen) => h("select", { name }, options(values, chosen));

const options = (values, chosen) =>
  ["", ...values].map((value) =>
    h("option", { value, selected: value === chosen, "data-key": value }, value || "any"),
  );

function finder() {
  const id = h("input", { required: true });
  const open = (event) => {
    event.preventDefault();
    location.hash = jobLink(id.value.trim());
  };
  return h("form", { onsubmit: open }, field("Open by id", id));
}

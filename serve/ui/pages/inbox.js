// Everything that waits for a person.

import { get } from "../api.js";
import { h, show } from "../dom.js";
import { duration, now } from "../format.js";
import { repeat } from "../live.js";
import { questionForms } from "../question.js";
import { empty, jobTitle, pager } from "../widgets.js";

const PAGE_JOBS = 20;

const origin = ({ to, caller, created }) =>
  h("small", { class: "pushed" }, `To ${to}, from ${caller}, ${duration(now() - created)} ago`);

export function inboxPage(root, { parameters, caller, signal }) {
  const jobCard = (job) =>
    h(
      "section",
      { class: "card", "data-key": job.id },
      h("div", { class: "row" }, h("h2", {}, jobTitle(job)), origin(job)),
      questionForms(job.id, job.questions, caller, refresh),
    );
  const refresh = repeat(signal, 2, async (turn) => {
    const wanted = { state: "input-required", limit: PAGE_JOBS, before: parameters.before };
    const page = await get("jobs", wanted, turn);
    show(
      root,
      h("h1", {}, "Inbox"),
      // Oldest first, so that a new job does not slide its buttons under the pointer.
      page.jobs.length ? page.jobs.toReversed().map(jobCard) : empty("Nothing waits for you."),
      pager("#/inbox", parameters, page.next),
    );
  });
  root.classList.add("narrow");
}

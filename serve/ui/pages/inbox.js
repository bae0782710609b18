// Everything that waits for a person.

import { get } from "../api.js";
import { h, show } from "../dom.js";
import { duration, now } from "../format.js";
import { repeat } from "../live.js";
import { questionForms } from "../question.js";
import { empty, jobLink, pager } from "../widgets.js";

const PAGE_JOBS = 20;

export function inboxPage(root, { parameters, caller, signal }) {
  const jobCard = (job) =>
    h(
      "section",
      { class: "card", "data-key": job.id },
      h("h2", {}, h("a", { href: jobLink(job.id) }, job.title.trim() || job.id)),
      h("small", {}, `To ${job.to}, from ${job.caller}, ${duration(now() - job.created)} ago`),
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

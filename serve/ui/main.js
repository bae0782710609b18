// Signs in, and opens the page that the URL's fragment names.

import { get, signInWithCode, signOut, storedToken } from "./api.js";
import { h, show } from "./dom.js";
import { count } from "./format.js";
import { repeat } from "./live.js";
import { inboxPage } from "./pages/inbox.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { signInPage } from "./pages/sign-in.js";
import { submitPage } from "./pages/submit.js";
import { teamPage } from "./pages/team.js";
import { button, complain } from "./widgets.js";

const PAGES = {
  jobs: { title: "Jobs", open: jobsPage },
  inbox: { title: "Inbox", open: inboxPage },
  submit: { title: "Submit", open: submitPage },
  team: { title: "Team", open: teamPage, forOperators: true },
};

const main = document.querySelector("main");
let visit = new AbortController();
let caller = null;
let waiting = 0;

async function navigate() {
  const signal = leave();
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (code) {
    history.replaceState(null, "", "#/jobs");
    caller = null;
    await signInWithCode(code).catch(complain);
  }
  repeat(signal, 2, async (turn) => {
    caller ??= await get("me", {}, turn);
    if (!main.hasChildNodes()) openPage(signal);
    waiting = (await get("jobs", { state: "input-required", limit: 1, counted: true }, turn)).total;
    showBar();
  });
}

function leave() {
  visit.abort();
  visit = new AbortController();
  main.replaceChildren();
  return visit.signal;
}

function place() {
  const [path, search] = location.hash.split("?");
  const [, name, id] = path.split("/");
  const parameters = Object.fromEntries(new URLSearchParams(search));
  return { name: Object.hasOwn(PAGES, name) ? name : "jobs", id, parameters };
}

function openPage(signal) {
  const { name, id, parameters } = place();
  const root = main.appendChild(h("div", { class: "page" }));
  document.title = `${PAGES[name].title} · Shoal`;
  showBar();
  main.focus({ preventScroll: true });
  (id ? jobPage : PAGES[name].open)(root, { id, parameters, caller, signal });
}

function showBar() {
  const links = Object.entries(PAGES)
    .filter(([, page]) => caller && (caller.is_operator || !page.forOperators))
    .map(([name, { title }]) =>
      h(
        "a",
        { href: `#/${name}`, "aria-current": name === place().name && "page" },
        title,
        name === "inbox" && waiting > 0 && h("span", { class: "tally" }, count(waiting)),
      ),
    );
  show(
    document.getElementById("bar"),
    h("strong", {}, h("img", { src: "icon.svg", alt: "" }), "Shoal"),
    h("nav", { "aria-label": "Main" }, links),
    caller && storedToken() && button("Sign out", () => signOut(caller).finally(askToSignIn)),
  );
}

function askToSignIn() {
  leave();
  [caller, waiting] = [null, 0];
  showBar();
  signInPage(main, navigate);
}

addEventListener("signed-out", askToSignIn);
addEventListener("hashchange", () => {
  complain(null);
  navigate();
});
navigate();

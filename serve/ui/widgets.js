// The parts that pages share.

import { jobPath, query } from "./api.js";
import { h, show } from "./dom.js";
import { count } from "./format.js";
import { asText } from "./json.js";

const SHOWN_CHARS = 20_000;

export const jobLink = (id, task) => `#/${jobPath(id)}${query({ task })}`;

export const jobTitle = ({ id, to, title }) =>
  h("a", { href: jobLink(id) }, title.trim() || `${to} ${id.slice(0, 8)}`);

export const badge = (state, label = state.replace("-", " ")) =>
  h("span", { class: `badge ${state}` }, label);

export const empty = (...words) => h("p", { class: "empty" }, words);

export const card = (title, ...content) =>
  h(
    "section",
    { class: "card", "aria-label": title, "data-key": title },
    h("h2", {}, title),
    content,
  );

export const field = (label, control) => h("label", {}, h("span", {}, label), control);

export const button = (label, work, style) =>
  h("button", { type: "button", class: style, "data-key": label, onclick: attempt(work) }, label);

export const facts = (named, style = "facts") =>
  h(
    "dl",
    { class: style },
    Object.entries(named).map(
      ([name, fact]) => fact !== null && h("div", {}, h("dt", {}, name), h("dd", {}, fact)),
    ),
  );

/** `columns` maps each heading to a function from a row to its cell. */
export function table(rows, keyOf, columns, style) {
  const headings = Object.keys(columns).map((name) => h("th", { scope: "col" }, name));
  const cells = (row) => Object.values(columns).map((cell) => h("td", {}, cell(row)));
  const body = rows.map((row) => h("tr", { "data-key": keyOf(row) }, cells(row)));
  return h(
    "div",
    { class: "scrolls" },
    h("table", { class: style }, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, body)),
  );
}

/** Links to the first and the next page of a listing. */
export const pager = (path, parameters, next) =>
  h(
    "nav",
    { class: "row", "aria-label": "Pages" },
    parameters.before && h("a", { href: path + query({ ...parameters, before: null }) }, "Newest"),
    next !== null && h("a", { href: path + query({ ...parameters, before: next }) }, "Older"),
  );

/** A text or JSON value under a heading, or nothing if it is empty. */
export function value(title, content, style) {
  if ((content ?? "") === "") return null;
  const text = asText(content);
  const saveAll = () => save(`${title}.txt`, new Blob([text]));
  return h(
    "div",
    { class: "value", "data-key": title },
    h("h3", {}, title),
    h("pre", { class: style }, text.slice(0, SHOWN_CHARS)),
    text.length > SHOWN_CHARS && button(`Save all ${count(text.length)} characters`, saveAll),
  );
}

export const failure = (error) => error && value(`Error (${error.cause})`, error.message, "wrong");

export function save(name, blob) {
  const href = URL.createObjectURL(new Blob([blob], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

const busy = new WeakSet();

/** An event handler that ignores a second click while it works, and says why if it fails. */
export const attempt = (work) => async (event) => {
  const control = event.currentTarget;
  event.preventDefault();
  if (busy.has(control)) return;
  busy.add(control);
  complain(null);
  try {
    await work(event);
  } catch (error) {
    complain(error);
  } finally {
    busy.delete(control);
  }
};

export function complain(error) {
  const dismiss = button("Dismiss", () => {});
  show(document.getElementById("refusal"), error && [h("p", {}, error.message), dismiss]);
}

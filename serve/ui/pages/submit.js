// The form for a new job.

import { get, post } from "../api.js";
import { h, show } from "../dom.js";
import { parseTyped } from "../json.js";
import { repeat } from "../live.js";
import { attempt, field, jobLink, value } from "../widgets.js";

export function submitPage(root, { signal }) {
  // One id for the form, so that sending it again after a lost reply makes no second job.
  const messageId = crypto.getRandomValues(new Uint32Array(4)).join("-");
  const send = async ({ currentTarget }) => {
    const submission = await submissionIn(currentTarget.elements);
    location.hash = jobLink((await post("jobs", { ...submission, message_id: messageId })).id);
  };
  const to = h("select", { name: "to" }, h("option", { value: "" }, "The team decides"));
  const schema = h("div", { id: "schema" });
  const input = h("textarea", {
    name: "input",
    rows: 4,
    class: "code",
    "aria-describedby": "schema",
  });
  const form = h(
    "form",
    { class: "card", onsubmit: attempt(send) },
    field("To", to),
    field("Request", h("textarea", { name: "text", rows: 5 })),
    field("Input, as JSON", input),
    schema,
    field("Files", h("input", { name: "files", type: "file", multiple: true })),
    h(
      "div",
      { class: "thirds" },
      field("Token limit", h("input", { name: "tokens", type: "number", min: 1 })),
      field(
        "Cost limit, in USD",
        h("input", { name: "cost", type: "number", min: 0, step: "any" }),
      ),
      field("Timeout", h("input", { name: "timeout", placeholder: "such as 10m" })),
    ),
    h(
      "label",
      { class: "check" },
      h("input", { name: "safe", type: "checkbox" }),
      "No side effects",
    ),
    h("div", { class: "row" }, h("button", { class: "primary" }, "Submit job")),
  );
  root.classList.add("narrow");
  show(root, h("h1", {}, "Submit a job"), form);

  repeat(signal, 2, async (turn) => {
    const offered = await get("registry", {}, turn);
    const option = (it) => h("option", { value: it.name }, `${it.name}: ${it.description}`);
    to.replaceChildren(to.firstChild, ...offered.map(option));
    to.onchange = () =>
      show(schema, value("Input schema", offered.find((it) => it.name === to.value)?.input));
    return "done";
  });
}

async function submissionIn({ to, text, input, files, tokens, cost, timeout, safe }) {
  return {
    to: to.value || null,
    text: text.value,
    input: input.value.trim() ? parseTyped(input.value, "The input") : null,
    files: Object.fromEntries(await Promise.all([...files.files].map(attachment))),
    tokens: tokens.value ? tokens.valueAsNumber : null,
    cost: cost.value ? cost.valueAsNumber : null,
    timeout: timeout.value.trim() || null,
    read_only: safe.checked,
  };
}

async function attachment(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  return [file.name, { ...contentOf(bytes), media_type: file.type || null }];
}

/** Agents read a file as text only if it is stored as text. */
function contentOf(bytes) {
  try {
    return { text: new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes) };
  } catch {
    return { base64: bytes.toBase64() };
  }
}

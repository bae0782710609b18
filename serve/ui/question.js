// An open question, with the answers that its kind takes.

import { jobPath, post } from "./api.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { asText, parseTyped } from "./json.js";
import { attempt, badge, field, jobLink, value } from "./widgets.js";

const SHOWN = 10;
const REASON = "Reason to reject";

/** `edits` gives what an approval may change, and `reply` names the field for a value. */
const KINDS = {
  question: { reply: "Your answer", actions: { reply: "Answer" } },
  approval: {
    edits: (detail) => ["Arguments", detail?.arguments],
    actions: { approve: "Approve" },
  },
  budget: { edits: (detail) => ["Top-up", detail], actions: { approve: "Top up" } },
  redo: { actions: { approve: "Start over" } },
  "unknown-outcome": {
    reply: "Its result, if it took effect",
    actions: { reply: "Use this result", approve: "Repeat the call" },
  },
};

export const questionForms = (job, questions, caller, onAnswer) => [
  questions.slice(0, SHOWN).map((question) => form(job, question, caller, onAnswer)),
  questions.length > SHOWN &&
    h("p", { class: "muted" }, `At least ${count(questions.length - SHOWN)} more will follow.`),
];

function form(job, question, caller, onAnswer) {
  const mayAnswer = caller.is_operator || question.kind === "question";
  const send = async ({ currentTarget, submitter }) => {
    const action = submitter.value;
    const given = answerIn(currentTarget.elements, action);
    await post(`${jobPath(job)}/answers`, { question: question.id, action, value: given });
    onAnswer();
  };
  return h(
    "form",
    { class: "question", "data-key": question.id, onsubmit: attempt(send), onclick: onlyOnce },
    h(
      "div",
      { class: "row" },
      badge("input-required", question.kind.replace("-", " ")),
      h("a", { href: jobLink(job, question.task) }, `${question.id}, from task ${question.task}`),
    ),
    h("p", { class: "words" }, question.text),
    mayAnswer ? controls(question) : h("p", { class: "muted" }, "An operator must answer this."),
  );
}

/** A double click's second half could land on the question that took this one's place. */
function onlyOnce(event) {
  if (event.detail > 1 && event.target.matches("button")) event.preventDefault();
}

function controls({ kind, detail }) {
  const { edits, reply, actions } = KINDS[kind];
  const [label, editable] = edits?.(detail) ?? [];
  const isEditable = editable?.constructor === Object;
  return [
    isEditable ? editor(label, asText(editable)) : value("Detail", detail),
    reply && field(reply, h("textarea", { name: "reply", rows: 2 })),
    h(
      "div",
      { class: "row" },
      Object.entries(actions).map(([action, name], index) =>
        h("button", { value: action, class: index === 0 && "primary" }, name),
      ),
      reply &&
        h("label", { class: "check" }, h("input", { type: "checkbox", name: "json" }), "As JSON"),
      // Not an input, where Enter would press the first button and so approve.
      h("textarea", { name: "reason", rows: 1, placeholder: REASON, "aria-label": REASON }),
      h("button", { value: "reject", class: "danger" }, "Reject"),
    ),
  ];
}

function editor(label, text) {
  const rows = Math.min(text.split("\n").length, 14);
  return field(label, h("textarea", { name: "edits", class: "code", rows }, text));
}

function answerIn({ edits, reply, json, reason }, action) {
  if (action === "reject") return reason.value || null;
  if (action === "approve") {
    return edits && edits.value !== edits.defaultValue ? parseTyped(edits.value, "The edit") : null;
  }
  if (!reply.value.trim()) throw new Error("Write the answer first.");
  return json.checked ? parseTyped(reply.value, "The answer") : reply.value;
}

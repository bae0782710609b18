// For a browser with no token.

import { signInWithToken } from "../api.js";
import { h, show } from "../dom.js";
import { attempt, field } from "../widgets.js";

export function signInPage(root, onSignIn) {
  const token = h("input", { type: "password", required: true, autocomplete: "off" });
  const send = async () => {
    await signInWithToken(token.value.trim());
    onSignIn();
  };
  show(
    root,
    h(
      "form",
      { class: "card narrow", onsubmit: attempt(send) },
      h("h1", {}, "Sign in"),
      h("p", {}, "Open the link that ", h("code", {}, "shoal ui"), " prints, or paste a token."),
      field("Token", token),
      h("div", { class: "row" }, h("button", { class: "primary" }, "Sign in")),
    ),
  );
  token.focus();
}

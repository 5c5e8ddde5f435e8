import { signIn } from "../api.js";
import { h, heading, problem } from "../dom.js";
import { field, form } from "../forms.js";

export function signInPage({ show, refusal }) {
  const key = h("input", {
    type: "password",
    required: true,
    autocomplete: "off",
    pattern: "\\s*[!-~]+\\s*",
  });
  function submit() {
    signIn(key.value.trim(), { expires: false });
    show();
  }
  return [
    heading("Sign in"),
    refusal && problem({ detail: refusal }),
    h(
      "p",
      {},
      "Open the link that ",
      h("code", {}, "riskfit serve"),
      " or ",
      h("code", {}, "riskfit console"),
      " prints, or paste a key.",
    ),
    form("Sign in", submit, field("API key", key, "It is kept until this tab is closed.")),
  ];
}

// Forms: asking before a drastic action, sending once, and never losing what was typed.

import { morph } from "./live.js";
import { LIVE, all, on, parse, sleep } from "./page.js";

on("submit", "form", (form, event) => {
  const button = event.submitter;
  const dialog = document.getElementById("confirm");
  if (!button?.dataset.confirm || dialog.returnValue) return;
  event.preventDefault();
  const yes = dialog.querySelector("[value=yes]");
  yes.textContent = button.textContent;
  yes.classList.toggle("danger", button.matches(".danger"));
  dialog.querySelector("p").textContent = button.dataset.confirm;
  dialog.onclose = () => {
    if (dialog.returnValue) form.requestSubmit(button);
    dialog.returnValue = "";
  };
  dialog.showModal();
});

// A double click must not act twice: not on this page, and not on the one that its first click led
// to, where Resume may stand in the place of Pause.

const RESEND_AFTER_MS = 15000;
let sentAt = 0;

on("click", "form[method=post] button, dialog button", (_, event) => {
  if (event.detail > 1) event.preventDefault();
});

on("submit", "form[method=post]", (form, event) => {
  if (Date.now() - sentAt < RESEND_AFTER_MS) event.preventDefault();
  if (event.defaultPrevented) return;
  sentAt = Date.now();
  if (form.matches("[data-draft]")) sessionStorage.sentDraft = draftKey(form);
  else if (form.matches("[action$=sign-out]")) sessionStorage.clear();
});

addEventListener("pageshow", () => (sentAt = 0));

// An action on very many runs takes several requests, and each answer holds the form of the next.
addEventListener("load", () => all("form[data-continues]")[0]?.submit());

// After this, reloading a page that answered a form fetches it, and does not send the form again.
if ("posted" in document.documentElement.dataset) history.replaceState(null, "", location.href);

// Drafts. The tab keeps what is typed into a form with data-draft until it is saved or cancelled.
// That includes the hidden input that says what the form first showed, so the server can still tell
// this person's changes from anyone else's. Passwords and other secrets are left out.

const draftKey = (form) => `draft ${form.dataset.draft} ${location.pathname}${location.search}`;
const isTickable = (input) => input.matches("[type=checkbox], [type=radio]");
const draftInputs = (form) =>
  all("[name]:not(button, [name=csrf_token], [type=password], [data-secret])", form);

function keepDraft(form) {
  const sent = draftInputs(form).filter((input) => !isTickable(input) || input.checked);
  const pairs = sent.map(({ name, value }) => [name, value]);
  sessionStorage.setItem(draftKey(form), new URLSearchParams(pairs));
}

function restoreDraft(form, draft) {
  const counts = {};
  for (const input of draftInputs(form)) {
    const values = draft.getAll(input.name);
    const before = [input.checked, input.value].join();
    if (isTickable(input)) {
      input.checked = values.includes(input.value);
    } else {
      counts[input.name] = (counts[input.name] ?? 0) + 1;
      input.value = values[counts[input.name] - 1] ?? input.value;
    }
    if (before !== [input.checked, input.value].join()) unfold(input);
  }
  form.querySelector(".restored").hidden = false;
  form.dispatchEvent(new Event("input", { bubbles: true }));
}

const unfold = (input) => input.closest("details")?.setAttribute("open", "");

on("input", "form[data-draft]", keepDraft);

on("click", "[data-discards]", (link) => sessionStorage.removeItem(draftKey(link.closest("form"))));

// A browser cannot point out a mistake in an input that is folded away or hidden.

on("invalid", "input", unfold, { capture: true });

on("change", "[name=kind]", ({ form }) => {
  if (form.elements.at.validity.badInput) form.elements.at.value = "";
});

// What was worked out from a form's values is withdrawn when they change.
on("input", "[data-outdates]", (form) => document.getElementById(form.dataset.outdates)?.remove());

on("change", "[data-submit] select", (select) => select.form.requestSubmit());

on("change", "[data-tick-all]", (master) => {
  for (const box of all("tr:not(.gone) [name=id]", master.form)) box.checked = master.checked;
});

let edits = 0;

on("input", "form[data-preview]", async (form) => {
  const edit = ++edits;
  await sleep(150);
  if (edit !== edits) return;
  const body = new URLSearchParams(new FormData(form));
  // Following a redirect to the sign-in page would start a session in place of the one that the
  // person may be signing in with.
  const options = { ...LIVE, method: "POST", body, redirect: "manual" };
  const page = await parse(await fetch(form.dataset.preview, options));
  for (const part of edit === edits ? all("[data-previewed]") : []) {
    const fresh = page.getElementById(part.id);
    if (fresh) morph(part, fresh);
  }
});

on("click", "[data-fills]", (button) => {
  button.form.elements[button.dataset.fills].value = button.textContent;
  keepDraft(button.form);
});

const zones = document.getElementById("zones");
zones?.append(...["UTC", ...Intl.supportedValuesOf("timeZone")].map((name) => new Option(name)));

// Last, so that everything above is listening when a draft is restored.

if (all(".flashes .good, [data-saved]").length) sessionStorage.removeItem(sessionStorage.sentDraft);
sessionStorage.removeItem("sentDraft");

for (const form of all("form[data-draft]")) {
  const draft = sessionStorage.getItem(draftKey(form));
  if ("posted" in document.documentElement.dataset) keepDraft(form);
  else if (draft) restoreDraft(form, new URLSearchParams(draft));
}

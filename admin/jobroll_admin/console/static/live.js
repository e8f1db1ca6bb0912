// Keeps current each element that has an id and data-live="seconds".
//
// Texts and states always change in place. While the reader is working in a live region, its rows,
// cards and buttons keep their places: new ones are held back, and those that have gone are greyed
// out. So a refresh loses no tick or focus, and a click lands on what it was aimed at.

import { all, get, isSelected, on, parse, repeat } from "./page.js";

const CONTROLS = ".action, button, label, summary";
const TARGETS = "a, .action, label";
// How long after its last move a pointer still counts as aiming. On a control it always does.
const AIMING_MS = { anywhere: 1000, onRow: 15000 };

let pointer = null;

on("pointermove", "html", (_, { clientX, clientY, pointerType }) => {
  pointer = pointerType === "touch" ? null : { x: clientX, y: clientY, movedAt: Date.now() };
});
document.documentElement.addEventListener("pointerleave", () => (pointer = null));

const pointedAt = (selector) =>
  (pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest(selector)) ?? null;

function isAiming() {
  if (!pointedAt("[data-live]")) return false;
  const limit = pointedAt("a, tr, li") ? AIMING_MS.onRow : AIMING_MS.anywhere;
  return Boolean(pointedAt(CONTROLS)) || Date.now() - pointer.movedAt < limit;
}

const isWorking = () =>
  isAiming() ||
  all("[data-live]").some(isSelected) ||
  all("dialog[open], [data-live] :is(input:checked, :focus-visible, details[open])").length > 0;

/** What makes a row, a card or a button the same one from one refresh to the next. */
function keyOf(node) {
  // A form's `id` property is its input of that name, if it has one.
  if (!node.matches?.(".action")) return node.getAttribute?.("id") ?? "";
  const values = all("input:not([name=csrf_token])", node).map((input) => input.value);
  return [node.getAttribute("action"), ...values].join();
}

/** White space between keyed elements shows nothing, and matching it would move them about. */
function childrenOf(parent, hasKeys) {
  const isBlank = (node) => node.nodeType === Node.TEXT_NODE && !node.data.trim();
  if (hasKeys) for (const node of [...parent.childNodes].filter(isBlank)) node.remove();
  return [...parent.childNodes];
}

function copyAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}

function greyOut(element) {
  element.classList.add("gone");
  for (const button of all("button", element)) button.disabled = true;
}

/** Change `old` in place to be like `fresh`. Returns whether anything was held back. */
export function morph(old, fresh, keepPlaces = false) {
  if (old.isEqualNode(fresh)) return false;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (isSelected(old)) return true;
    old.nodeValue = fresh.nodeValue;
    return false;
  }
  if (old.matches("details[open], [aria-busy]")) return false;
  copyAttributes(old, fresh);

  const [oldKeys, freshKeys] = [old, fresh].map(({ children }) =>
    [...children].map(keyOf).filter(Boolean).join("\n"),
  );
  const hasKeys = Boolean(oldKeys || freshKeys);
  const unmatched = childrenOf(old, hasKeys);
  let heldBack = false;
  const wanted = childrenOf(fresh, hasKeys).map((child) => {
    const key = keyOf(child);
    const index = unmatched.findIndex((n) => n.nodeName === child.nodeName && keyOf(n) === key);
    if (index < 0) return child;
    const [match] = unmatched.splice(index, 1);
    heldBack = morph(match, child, keepPlaces) || heldBack;
    return match;
  });

  if (keepPlaces && oldKeys !== freshKeys) {
    unmatched.filter(keyOf).forEach(greyOut);
    return true;
  }
  for (const child of unmatched) child.remove();
  wanted.forEach((child, index) => {
    if (old.childNodes[index] !== child) old.insertBefore(child, old.childNodes[index] ?? null);
  });
  return heldBack;
}

// A text that grows can still push another control under a pointer that is at rest.
let displacedAt = null;

function ignoreIfDisplaced(_, event) {
  const byPointer = event.detail > 0;
  if (!byPointer || !pointer || pointer.movedAt !== displacedAt) return;
  event.preventDefault();
  displacedAt = null;
}

on("click", "[data-live]", ignoreIfDisplaced, { capture: true });

let retry;

function show(page) {
  const [aimedAt, keepPlaces] = [pointedAt(TARGETS), isWorking()];
  let heldBack = false;
  for (const region of all("[data-live]")) {
    const fresh = page.getElementById(region.id)?.cloneNode(true);
    if (fresh) heldBack = morph(region, fresh, keepPlaces) || heldBack;
  }
  const arrived = pointedAt(TARGETS);
  if (arrived && arrived !== aimedAt) displacedAt = pointer.movedAt;
  document.getElementById("held-back").hidden = !heldBack;
  clearTimeout(retry);
  if (heldBack) retry = setTimeout(show, 500, page);
}

const interval = () => Number(all("[data-live]")[0]?.dataset.live);

repeat(interval(), async () => {
  show(await parse(await get(location.href)));
  return interval();
});

// Pages are whole as the server sends them. The scripts keep them current and add conveniences,
// each asked for by a data- attribute. This one has preferences, copying and the keyboard.

import "./forms.js";
import "./live.js";
import "./log.js";
import { all, get, on, parse } from "./page.js";

// Preferences are cookies, so that the server renders the right page at once.

function prefer(pair) {
  document.cookie = `jobroll_${pair}; path=/; max-age=31536000; samesite=lax`;
}

on("click", "[data-prefer]", (button) => {
  prefer(button.dataset.prefer);
  location.assign(location.href.split("#")[0]);
});

const zone = `zone=${encodeURIComponent(Intl.DateTimeFormat().resolvedOptions().timeZone)}`;
if (!document.cookie.includes(zone)) {
  prefer(zone);
  const stale = zone !== `zone=${encodeURIComponent(document.documentElement.dataset.zone)}`;
  const canReload = all("#main").length && !("posted" in document.documentElement.dataset);
  if (stale && canReload && document.cookie.includes(zone)) location.reload();
}

on("click", "[data-copy]", async (button) => {
  const text = button.parentNode.querySelector("pre");
  getSelection().selectAllChildren(text);
  // Over plain HTTP there is no clipboard, and the text stays selected for the keyboard.
  if (!navigator.clipboard) return;
  await navigator.clipboard.writeText(text.textContent);
  getSelection().removeAllRanges();
  button.textContent = button.dataset.copy;
});

// Some lists are searched a part at a time. One click goes on until a part has rows, or none is left.

on("click", "[data-searches]", async (link, event) => {
  event.preventDefault();
  const pager = link.closest(".pager");
  if (pager.ariaBusy) return;
  pager.ariaBusy = "true";
  let url = link.href;
  try {
    for (;;) {
      const page = await parse(await get(url));
      const further = page.querySelector("[data-searches]");
      if (!further || page.querySelector("tbody tr")) break;
      pager.querySelector(".total").textContent = page.querySelector(".total").textContent;
      url = further.href;
    }
  } finally {
    pager.ariaBusy = null;
    location.assign(url);
  }
});

// A menu closes on Escape or a click elsewhere, and "/" goes to the search box.

const MENUS = "details:is(.me, .dropdown)[open]";

document.addEventListener("click", ({ target }) => {
  for (const menu of all(MENUS)) menu.open = menu.contains(target);
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") for (const menu of all(MENUS)) menu.open = false;
  const [search] = all("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});

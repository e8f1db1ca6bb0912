// Pages are whole as the server sends them. This keeps them current and adds small comforts,
// each asked for by a data- attribute.

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const LIVE = { headers: { "X-Live": "1" } };

function on(type, selector, handle) {
  document.addEventListener(type, (event) => {
    const target = event.target.closest?.(selector);
    if (target) handle(target, event);
  });
}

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
  if (stale && document.cookie.includes(zone) && all("time").length) location.reload();
}

// Live regions: data-live="seconds" on an element with an id.

/** Change `old` in place, so that focus, ticked boxes and open menus survive. */
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  if (old.matches("details[open]")) return;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
  const kept = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...old.children]) if (child.id && !kept.has(child.id)) child.remove();
  const wanted = [...fresh.childNodes].filter(matters);
  const present = [...old.childNodes].filter(matters);
  for (const child of wanted) {
    if (!present.length) old.append(child);
    else if (child.id && child.id !== present[0].id) present[0].before(child);
    else morph(present.shift(), child);
  }
  for (const child of present) child.remove();
}

/** White space between blocks would keep them from being matched by id. */
const matters = (node) =>
  node.nodeType === Node.ELEMENT_NODE || !node.parentNode.matches("tbody, ul, .stack, .columns");

/** Call `step` for as long as it returns a number of seconds to wait. */
async function repeat(wait, step) {
  while (wait !== undefined) {
    await sleep(wait * 1000);
    while (document.hidden) await sleep(300);
    try {
      wait = await step();
      offline(false);
    } catch {
      wait = 3;
      offline(true);
    }
  }
}

const offline = (is) => (document.getElementById("offline").hidden = !is);

async function get(url) {
  const reply = await fetch(url, { ...LIVE, signal: AbortSignal.timeout(15000) });
  // The session has ended, or what the page shows is gone: let the server say so.
  if (reply.redirected || [401, 403, 404].includes(reply.status)) location.reload();
  if (!reply.ok) throw new Error(reply.statusText);
  return reply;
}

const parse = async (reply) => new DOMParser().parseFromString(await reply.text(), "text/html");
const pace = () => all("[data-live]").map((region) => Number(region.dataset.live))[0];

// Rows that come and go hold still under a moving pointer, so that it hits the one it aims at.
let aimedAt = 0;
on("pointermove", ".steady", () => (aimedAt = Date.now()));

const occupied = () =>
  Date.now() - aimedAt < 3000 || all("dialog[open]").length || !getSelection().isCollapsed;

function update(selector, page) {
  for (const region of all(selector)) {
    const fresh = page.getElementById(region.id);
    if (fresh) morph(region, fresh);
  }
}

repeat(pace(), async () => {
  const page = !occupied() && (await parse(await get(location.href)));
  if (page && !occupied()) update("[data-live]", page);
  return pace();
});

// Highlights colour a log without making markup of it.

const COLOURS = {
  stamp: /^\d{4}-\d\d-\d\d[ T][\d:,.]+/gm,
  warning: /\bWARN(ING)?\b/g,
  error: /\b(ERROR|CRITICAL|FATAL)\b|^Traceback .*|^[\w.]{0,200}(Error|Exception)\b.*/gm,
};

function colour(node) {
  for (const [name, pattern] of node && CSS.highlights ? Object.entries(COLOURS) : []) {
    const ranges = CSS.highlights.get(name) ?? new Highlight();
    for (const { index, 0: text } of [...node.data.matchAll(pattern)].slice(-500)) {
      const ends = { startOffset: index, endOffset: index + text.length };
      ranges.add(new StaticRange({ startContainer: node, endContainer: node, ...ends }));
    }
    CSS.highlights.set(name, ranges);
  }
}

// A log opens at its end, where a traceback is, and stays there unless the reader scrolls away.

for (const log of all("[data-log]")) {
  const [head, tail, problem] = all("span, .problem", log);
  for (const node of [head.lastChild, tail.lastChild]) colour(node);
  log.scrollTop = log.scrollHeight;
  repeat("done" in log.dataset ? undefined : 0, async () => {
    const news = await (await get(`${log.dataset.log}?offset=${log.dataset.offset}`)).json();
    const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 30;
    if (news.head) colour(head.appendChild(new Text(news.head)));
    if (news.tail !== tail.textContent) tail.textContent = news.tail;
    problem.textContent = news.problem;
    log.dataset.offset = news.offset;
    log.toggleAttribute("data-done", news.done);
    if (atEnd) log.scrollTop = log.scrollHeight;
    return news.done ? undefined : 1;
  });
}

// Forms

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

// A double click must not run a job twice.
let sentAt = 0;

on("submit", "form[method=post]", (form, event) => {
  if (Date.now() - sentAt < 2000) event.preventDefault();
  if (!event.defaultPrevented) sentAt = Date.now();
});

on("change", "[data-submit] select", (select) => select.form.requestSubmit());

on("change", "[data-tick-all]", (master) => {
  for (const box of all("[name=id]", master.form)) box.checked = master.checked;
});

let edits = 0;

on("input", "form[data-preview]", async (form) => {
  const edit = ++edits;
  await sleep(150);
  if (edit !== edits) return;
  const body = new URLSearchParams(new FormData(form));
  const page = await parse(await fetch(form.dataset.preview, { ...LIVE, method: "POST", body }));
  if (edit === edits) update("[data-previewed]", page);
});

on("click", "[data-fills]", (button) => {
  button.form.elements[button.dataset.fills].value = button.textContent;
});

const zones = document.getElementById("zones");
zones?.append(...["UTC", ...Intl.supportedValuesOf("timeZone")].map((name) => new Option(name)));

on("click", "[data-copy]", async (button) => {
  const text = button.parentNode.querySelector("pre");
  getSelection().selectAllChildren(text);
  // Over plain HTTP there is no clipboard, and the text stays selected for the keyboard.
  if (!navigator.clipboard) return;
  await navigator.clipboard.writeText(text.textContent);
  getSelection().removeAllRanges();
  button.textContent = button.dataset.copy;
});

// Menus close as menus do, and "/" goes to the search box.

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

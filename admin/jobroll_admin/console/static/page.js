// What the other scripts share: finding elements, listening, and asking the admin again and again.

export const all = (selector, root = document) => [...root.querySelectorAll(selector)];
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Marks a request as the script's own, so that the server keeps its messages for a real page. */
export const LIVE = { headers: { "X-Live": "1" } };

export function on(type, selector, handle, options) {
  const listener = (event) => {
    const target = event.target.closest?.(selector);
    if (target) handle(target, event);
  };
  document.addEventListener(type, listener, options);
}

/** Call `step` for as long as it returns a number of seconds to wait. */
export async function repeat(wait, step) {
  while (Number.isFinite(wait)) {
    await sleep(wait * 1000);
    while (document.hidden) await sleep(300);
    try {
      wait = await step();
      showOffline(false);
    } catch {
      wait = 3;
      showOffline(true);
    }
  }
}

const showOffline = (is) => (document.getElementById("offline").hidden = !is);

export async function get(url) {
  const reply = await fetch(url, { ...LIVE, redirect: "manual", signal: AbortSignal.timeout(15000) });
  // The session has ended, or what the page shows is gone: let the server say so.
  if (reply.type === "opaqueredirect" || [401, 403, 404].includes(reply.status)) location.reload();
  if (!reply.ok) throw new Error(reply.statusText);
  return reply;
}

export const parse = async (reply) =>
  new DOMParser().parseFromString(await reply.text(), "text/html");

export const isSelected = (node) =>
  !getSelection().isCollapsed && getSelection().containsNode(node, true);

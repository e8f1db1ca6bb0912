// Follows a run's log, and colours it with CSS highlights, so that its text never becomes markup.

import { all, get, isSelected, repeat } from "./page.js";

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
  repeat("complete" in log.dataset ? null : 0, async () => {
    const part = await (await get(`${log.dataset.log}?offset=${log.dataset.offset}`)).json();
    const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 30;
    if (part.head) colour(head.appendChild(new Text(part.head)));
    const keepTail = isSelected(tail) && part.tail !== tail.textContent;
    if (!keepTail && part.tail !== tail.textContent) tail.textContent = part.tail;
    problem.textContent = part.problem;
    log.dataset.offset = part.offset;
    log.toggleAttribute("data-done", part.done);
    if (atEnd && !isSelected(log)) log.scrollTop = log.scrollHeight;
    return keepTail ? 1 : part.wait;
  });
}

// Keeps a served page up to date. It changes only what differs, so whatever is typed, selected, open or scrolled stays.
const follow = document.getElementById("follow");
const state = document.getElementById("follow-state");
const main = document.querySelector("main");
const FRESH = 5000; // milliseconds for which a page counts as live
let confirmed = Date.now(); // when the page was last known to be current
let trouble = "";
let patience = 15000 + 4 * performance.now();

function showState() {
  const isOld = Date.now() - confirmed > FRESH;
  const cause = !follow.checked ? "Paused" : trouble || (isOld ? "Behind" : "");
  const text = cause ? `${cause}, as of ${new Date(confirmed).toISOString().slice(11, 19)} UTC` : "Live";
  if (state.textContent !== text) state.textContent = text;
  state.className = cause && follow.checked ? "stale" : "";
}

const idOf = (node) => node.getAttribute?.("id"); // a form's `id` property is its field of that name

function counterpart(fresh, from, ids) {
  const id = idOf(fresh);
  for (let old = from; old; old = old.nextSibling) {
    if (id ? idOf(old) === id : !idOf(old) && old.nodeName === fresh.nodeName) return old;
    if (!id && (fresh.nodeType !== Node.ELEMENT_NODE || ids.has(idOf(old)))) break;
  }
}

function update(old, fresh) {
  if (old.nodeName === "FORM" || old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (fresh.data.startsWith(old.data)) old.appendData(fresh.data.slice(old.length));
    else old.data = fresh.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  const ids = new Set([...fresh.children].map(idOf).filter(Boolean));
  const staying = new Set();
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const match = counterpart(child, next, ids);
    if (match) {
      update(match, child);
      next = match.nextSibling;
    } else old.insertBefore(child, next);
    staying.add(match ?? child);
  }
  for (const child of [...old.childNodes]) if (!staying.has(child)) child.remove();
}

// The iterations that the reader is using, which a long run would otherwise push out of the timeline.
function inUse() {
  const rows = [...main.querySelectorAll("[data-iteration]")];
  return rows.filter((row) => row.open || row.contains(document.activeElement) || getSelection().containsNode(row, true));
}

function show(page) {
  const inView = (one) => one.getBoundingClientRect().bottom > 0 && one.getBoundingClientRect().top < innerHeight;
  const marks = [...inUse(), ...main.querySelectorAll("[id]:not(:has([id]))")];
  const mark = scrollY > 0 && marks.find((one) => inView(one) && page.getElementById(idOf(one)));
  const top = mark && mark.getBoundingClientRect().top;
  update(main, page.querySelector("main"));
  update(document.querySelector("header nav"), page.querySelector("header nav"));
  document.title = page.title;
  if (mark && mark.isConnected) scrollBy(0, mark.getBoundingClientRect().top - top);
}

// Gives the seconds to wait before the next time.
async function refresh() {
  const asked = Date.now();
  const kept = inUse().map((row) => row.dataset.iteration);
  const headers = { "X-Shown": main.dataset.mark, "X-Kept": kept.join() };
  const reply = await fetch(location.href, { headers, signal: AbortSignal.timeout(patience) });
  const text = await reply.text();
  if (reply.status >= 500 || reply.status === 403) {
    trouble = reply.status === 403 ? "Address expired" : "Server error";
    return 1;
  }
  trouble = "";
  if (!follow.checked) return 1;
  if (reply.status !== 204) {
    if (inUse().some((row) => !kept.includes(row.dataset.iteration))) return 0; // it was opened meanwhile
    show(new DOMParser().parseFromString(text, "text/html"));
  }
  confirmed = asked;
  return Number(reply.headers.get("X-Wait") ?? 1);
}

async function poll() {
  let seconds = 1;
  try {
    if (follow.checked && !document.hidden) seconds = await refresh();
  } catch (error) {
    trouble = error.name === "TimeoutError" ? "No answer" : "Offline";
    if (error.name === "TimeoutError") patience *= 2;
  }
  showState();
  setTimeout(poll, 1000 * seconds);
}

follow.addEventListener("change", showState);
setInterval(showState, 500);
setTimeout(poll, 1000);

// Keeps a served page up to date, leaving what is open, focused and scrolled to as it was.
const follow = document.getElementById("follow");
const state = document.getElementById("follow-state");
let latest = null;

async function refresh() {
  const main = document.querySelector("main");
  const reply = await fetch(location.href, { headers: { "X-Shown": main.dataset.mark } });
  if (reply.status !== 200) return;
  const text = await reply.text();
  const busy = !getSelection().isCollapsed || document.activeElement.matches("main input, main select");
  if (text === latest || busy || !follow.checked) return;
  latest = text;
  const page = new DOMParser().parseFromString(text, "text/html");
  for (const old of main.querySelectorAll("details[id]")) page.getElementById(old.id)?.toggleAttribute("open", old.open);
  const focused = document.activeElement;
  const holder = main.contains(focused) && focused.closest("[id]");
  const place = holder && [...holder.querySelectorAll(focused.tagName)].indexOf(focused);
  main.replaceWith(page.querySelector("main"));
  const [nav, newNav] = [document, page].map((one) => one.querySelector("header nav"));
  if (!nav.isEqualNode(newNav)) nav.replaceWith(newNav);
  document.title = page.title;
  const again = holder && document.getElementById(holder.id);
  if (again) (again.querySelectorAll(focused.tagName)[place] ?? again).focus({ preventScroll: true });
}

async function poll() {
  const began = performance.now();
  try {
    if (follow.checked && !document.hidden) await refresh();
    state.textContent = "Live";
  } catch {
    state.textContent = "Offline";
  }
  // A long run takes a while to draw, and is asked for less often.
  setTimeout(poll, Math.max(1500, 4 * (performance.now() - began)));
}
setTimeout(poll, 1500);

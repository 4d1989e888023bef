// The server draws everything. This swaps in the parts that changed, and sends the paste box.

const REST_MS = 3000;
// On a large cluster, a viewer rests this many times as long as its answer took.
const REST_FACTOR = 10;
const TYPING_MS = 250;
const PATIENCE_MS = 60000;

const $ = (id) => document.getElementById(id);
const parse = (html) => new DOMParser().parseFromString(html, "text/html");
// Each live part as it was last sent, before the viewer opened anything in it.
const drawn = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part.id, part.innerHTML]));
let timer;
let typing;
let loads = 0;
let questions = 0;

async function fetchHtml(address, options) {
  const reply = await fetch(address, { ...options, signal: AbortSignal.timeout(PATIENCE_MS) }).catch(() => {
    throw new Error("fastfit does not answer");
  });
  const text = await reply.text();
  const type = reply.headers.get("Content-Type") ?? "";
  if (type.startsWith("application/json")) throw new Error(JSON.parse(text).message);
  const page = parse(text);
  // The page comes with a 503 while fastfit is not ready. A proxy's error page has no live parts.
  if (!reply.ok && !page.querySelector("[data-live]")) throw new Error(`the server answered ${reply.status}`);
  return page;
}

function swap(page, asked) {
  const focused = document.activeElement?.id;
  const selection = getSelection();
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const part = $(fresh.id);
    const beingCopied = !asked && !selection.isCollapsed && selection.containsNode(part, true);
    if (drawn.get(part.id) === fresh.innerHTML || beingCopied) continue;
    drawn.set(part.id, fresh.innerHTML);
    for (const open of part.querySelectorAll("details[open]")) page.getElementById(open.id)?.setAttribute("open", "");
    const hadFocus = part.contains(document.activeElement);
    part.replaceChildren(...fresh.childNodes);
    if (hadFocus) ($(focused) ?? part).focus({ preventScroll: true });
  }
}

async function load(asked) {
  clearTimeout(timer);
  const turn = ++loads;
  const began = performance.now();
  let problem = "";
  try {
    const page = await fetchHtml(location.href);
    if (turn !== loads) return;
    swap(page, asked);
    stamp();
  } catch (error) {
    if (turn !== loads) return;
    problem = `What you see may be out of date: ${error.message}.`;
  }
  if ($("trouble").textContent !== problem) $("trouble").textContent = problem;
  $("trouble").hidden = !problem;
  rest(problem ? 0 : performance.now() - began);
}

function rest(took) {
  timer = setTimeout(refresh, Math.max(REST_MS, took * REST_FACTOR));
}

function refresh() {
  if ($("live").checked && !document.hidden) load(false);
}

function stamp() {
  $("updated").textContent = `As of ${new Date().toLocaleTimeString()}`;
}

function showSearch() {
  $("q").value = new URLSearchParams(location.search).get("q") ?? "";
}

function search(event) {
  event?.preventDefault();
  clearTimeout(typing);
  const q = $("q").value.trim();
  history.replaceState(null, "", q ? `?${new URLSearchParams({ q })}` : location.pathname);
  load(true);
}

async function ask(event) {
  event.preventDefault();
  const turn = ++questions;
  const say = (className, textContent) => [Object.assign(document.createElement("p"), { className, textContent })];
  $("answer").replaceChildren(...say("quiet", "Asking…"));
  const nodes = await fetchHtml("page/ask", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ manifest: $("manifest").value, namespace: $("namespace").value }),
  }).then(
    (page) => page.body.childNodes,
    (error) => say("notice", error.message),
  );
  if (turn === questions) $("answer").replaceChildren(...nodes);
}

$("search").addEventListener("submit", search);
$("q").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(search, TYPING_MS);
});
$("live").addEventListener("change", refresh);
$("ask").addEventListener("submit", ask);
$("manifest").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) $("ask").requestSubmit();
});
document.addEventListener("visibilitychange", refresh);
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input, textarea")) return;
  event.preventDefault();
  $("q").select();
  $("q").focus();
});
// Following a link in place keeps the focus, and whatever has been pasted.
document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="?"]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (link.ariaDisabled === "true") return;
  history.pushState(null, "", link.href);
  showSearch();
  load(true);
});
addEventListener("popstate", () => {
  showSearch();
  load(true);
});

stamp();
rest(0);

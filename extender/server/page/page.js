// The server draws everything. This swaps in the parts that changed, sends the paste box, and says when
// either is out of date.

const REST_MS = 3000;
// On a large cluster, a viewer rests this many times as long as its answers take.
const REST_FACTOR = 10;
const LONGEST_REST_MS = 10000;
const STALE_MS = 15000;
const TYPING_MS = 250;
const PATIENCE_MS = 30000;
const BOX = ["manifest", "namespace"];

const $ = (id) => document.getElementById(id);
const parse = (html) => new DOMParser().parseFromString(html, "text/html");
const time = (moment) => new Date(moment).toLocaleTimeString();
// Each live part as it was last sent, before the viewer opened anything in it.
const drawn = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part.id, part.innerHTML]));
// When what is shown was asked for. A slow reply may have been drawn at any time since.
let shownAt = Date.now();
// Why the last refresh failed, and whether it was held back for a selection.
let problem = "";
let heldBack = false;
let lastTook = 0;
let timer;
let typing;
let loads = 0;
let questions = 0;

async function fetchHtml(address, options) {
  let reply, text;
  try {
    reply = await fetch(address, { ...options, redirect: "manual", signal: AbortSignal.timeout(PATIENCE_MS) });
    text = await reply.text();
  } catch {
    throw new Error("fastfit does not answer");
  }
  if (reply.headers.get("Content-Type")?.startsWith("application/json")) {
    throw new Error(JSON.parse(text)?.message ?? `the server answered ${reply.status}`);
  }
  // The status proves nothing: a sign-in page comes with a 200, and fastfit's own with a 503 until it is ready.
  const page = parse(text);
  if (page.querySelector("[data-fastfit]")) return page;
  if (reply.status >= 500) throw new Error(`the server answered ${reply.status}`);
  throw new Error("something other than fastfit answered; reload the page, in case you need to sign in again");
}

function changedParts(page) {
  return [...page.querySelectorAll("[data-live]")].filter((fresh) => drawn.get(fresh.id) !== fresh.innerHTML);
}

function isSelected(part) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode($(part.id), true);
}

function swap(page, parts) {
  const focused = document.activeElement?.id;
  for (const fresh of parts) {
    const part = $(fresh.id);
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
  const began = Date.now();
  try {
    const page = await fetchHtml(location.href);
    if (turn !== loads) return;
    const parts = changedParts(page);
    problem = "";
    // All parts wait together, so that one time is true of the whole page.
    heldBack = !asked && parts.some(isSelected);
    if (!heldBack) {
      swap(page, parts);
      shownAt = began;
    }
    if (!asked && parts.some((part) => part.id !== "notes")) doubtAnswer();
  } catch (error) {
    if (turn !== loads) return;
    problem = error.message;
  }
  showAge();
  rest(problem ? 0 : Date.now() - began);
}

// One slow reply is a stall. Only two in a row mean a large cluster.
function rest(took) {
  const usual = Math.min(took, lastTook);
  lastTook = took;
  timer = setTimeout(refresh, Math.min(Math.max(REST_MS, usual * REST_FACTOR), LONGEST_REST_MS));
}

function refresh() {
  showAge();
  if ($("live").checked && !document.hidden) load(false);
}

function whyStale() {
  if (problem) return problem;
  if (!$("live").checked) return "refreshing is switched off";
  if (heldBack) return "refreshing waits while text is selected";
  return Date.now() - shownAt > STALE_MS ? "the next refresh is late" : "";
}

function showAge() {
  const why = whyStale();
  const words = why && `What you see is from ${time(shownAt)}, and may be out of date: ${why}.`;
  setText($("updated"), `As of ${time(shownAt)}`);
  setText($("trouble"), words);
  $("trouble").hidden = !why;
  $("trouble").classList.toggle("mild", !problem);
}

// Writing the same text again would have it read aloud again.
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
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

function note(className, textContent) {
  return Object.assign(document.createElement("p"), { className, textContent });
}

function showAnswer(nodes, when = "") {
  $("answer").replaceChildren(...nodes);
  $("answered").textContent = when;
  $("answered").className = "quiet";
}

function doubtAnswer() {
  if (!$("answered").textContent) return;
  $("answered").textContent = "The cluster has changed since this answer. Ask again.";
  $("answered").className = "caution warn";
}

async function ask(event) {
  event.preventDefault();
  const turn = ++questions;
  const began = Date.now();
  showAnswer([note("quiet", "Asking…")]);
  try {
    const page = await fetchHtml("page/ask", {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ manifest: $("manifest").value, namespace: $("namespace").value }),
    });
    if (turn === questions) showAnswer(page.body.childNodes, `Asked at ${time(began)}.`);
  } catch (error) {
    if (turn === questions) showAnswer([note("notice", error.message)]);
  }
}

// An answer, shown or on its way, is about the text as it was. An error stays, to be read while it is fixed.
function edited() {
  questions++;
  if (!$("answer").querySelector(".notice")) showAnswer([]);
  withStorage((storage) => {
    // Cleared first, so that text too large to keep does not leave older text behind.
    for (const id of BOX) storage.removeItem(`fastfit:${id}`);
    for (const id of BOX) storage.setItem(`fastfit:${id}`, $(id).value);
  });
}

function withStorage(use) {
  try {
    use(sessionStorage);
  } catch {
    // It is full or forbidden. The box works all the same, until a reload.
  }
}

$("ask").addEventListener("input", edited);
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

withStorage((storage) => {
  for (const id of BOX) $(id).value ||= storage.getItem(`fastfit:${id}`) ?? "";
});
showAge();
setInterval(showAge, 1000);
rest(0);

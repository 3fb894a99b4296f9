// The reader's choices are kept in the address, so Back, a reload and a link all show the same numbers.
const VIEWS = { steps: drawSteps, attention: drawAttention, layers: drawLayers };
const hasView = view => (view === "steps" ? pass().steps || [] : pass().stacks).length > 0;

function openAddress() {
  const anchor = location.hash.slice(1), given = new URLSearchParams(anchor);
  const first = {
    view: "steps", pass: 0, step: (data.passes[0].steps || []).findIndex(step => step.failed),
    stack: data.passes[0].stacks.length - 1, layer: 0, head: -1, query: data.query || 0, digits: 0,
    lang: data.language || (navigator.language.startsWith("zh") ? "zh" : "en"),
    theme: matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light",
  };
  for (const [name, value] of Object.entries(first)) {
    if (given.has(name)) first[name] = typeof value === "number" ? parseInt(given.get(name)) || 0 : given.get(name);
  }
  for (const [name, place] of Object.entries(data.anchors || {})) if (given.has(name)) Object.assign(first, place);
  choose(first);
}

function remember() {
  if (window === window.top) history.replaceState(null, "", "#" + new URLSearchParams(state));  // a notebook's frame has no address
}

function choose(change) {
  const place = () => [state.view, state.view === "steps" && state.pass, state.step].join(), before = place();
  Object.assign(state, change);
  const limit = (name, count, least = 0) => { state[name] = Math.max(least, Math.min(state[name], count - 1)); };
  limit("pass", data.passes.length);
  limit("step", (pass().steps || []).length);
  limit("stack", pass().stacks.length);
  const views = Object.keys(VIEWS).filter(hasView);
  if (!views.includes(state.view)) state.view = views[0];
  if (state.lang !== "zh") state.lang = "en";
  if (stack()) {
    limit("layer", stack().layers.length);
    limit("head", stack().heads.length, -1);
    limit("query", state.view === "attention" ? stack().queries.length : 1000);
  }
  const focused = document.activeElement.id.replace(/^query-.*/, `query-${state.query}`);
  drawFrame(views);
  VIEWS[state.view]();
  if ($(focused)) $(focused).focus({ preventScroll: true });
  if (place() !== before || "step" in change) reveal($(state.view === "steps" ? "panel" : "bar"));
  remember();
}

// Scroll back to an element whose top has left the screen. scrollIntoView would also move a notebook around the page.
function reveal(element) {
  scrollBy(0, Math.min(0, element.getBoundingClientRect().top - MARGIN));
}

function drawFrame(views) {
  const other = state.theme === "dark" ? "light" : "dark";
  document.documentElement.lang = state.lang;
  document.documentElement.className = state.theme === "dark" ? "dark" : "";
  document.querySelectorAll("[data-say]").forEach(element => { element.textContent = words()[element.dataset.say]; });
  ["language", "back", "next"].forEach(id => { $(id).textContent = words()[id]; });
  $("theme").textContent = words()[other];
  $("theme").onclick = () => choose({ theme: other });
  $("text").textContent = said(data.text);
  $("prediction").textContent = data.prediction ? words().prediction + data.prediction : data.subtitle || "";
  Object.keys(VIEWS).forEach(view => { $(view).hidden = view !== state.view; });
  emptied("views");
  views.forEach(view => addChoice($("views"), `view-${view}`, words()[view], { view }, view === state.view));
  emptied("passes");
  if (data.passes.length > 1) {
    add($("passes"), "small", words().pass);
    data.passes.forEach((one, at) => {
      addChoice($("passes"), `pass-${at}`, at < state.pass ? one.word : at + 1, { pass: at, query: Infinity }, at === state.pass);
    });
  }
  emptied("notes");
  [...(pass().notes || []), ...(pass().isCut ? [words().isCut] : [])].forEach(note => add($("notes"), "p", note));
}

$("language").onclick = () => choose({ lang: state.lang === "zh" ? "en" : "zh" });
$("back").onclick = () => moveStep(-1);
$("next").onclick = () => moveStep(1);
$("lesson").onchange = () => choose(data.anchors[$("lesson").value]);
document.onkeydown = event => {
  if (state.view !== "steps" || event.altKey || event.metaKey || event.ctrlKey) return;
  const pages = { PageUp: -1, PageDown: 1 }[event.key];  // a lecturer's clicker sends these
  const steps = !event.target.matches(".scroll") && { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (pages || steps) event.preventDefault();
  if (pages) movePage(pages);
  else if (steps) moveStep(steps);
};
window.onhashchange = openAddress;
$("page").hidden = false;
openAddress();

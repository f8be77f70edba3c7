// Navigation: which view of which trace is shown. The address remembers it.

const SWITCHES = { run: "Run", worker: "Worker", span: "Span" };
const state = { subject: report.subjects[0], title: null, cards: [], turn: 0 };

const listedViews = () => [...report.views, ...(state.subject?.views ?? [])];
const hasView = (title) => listedViews().some((view) => view.title === title);
const addressOf = (title) =>
  `#${new URLSearchParams({ view: title, trace: Math.max(report.subjects.indexOf(state.subject), 0) })}`;

async function openView(title, query) {
  const view = listedViews().find((each) => each.title === title) ?? listedViews()[0];
  const turn = ++state.turn;
  const panels = byId("panels");
  panels.setAttribute("aria-busy", true);
  state.title = view.title;
  // A notebook's frame has no address of its own.
  if (location.protocol !== "about:") history.replaceState(null, "", addressOf(view.title));
  showNavigation(view);

  const packed = await inflate(report.packs[view.pack]);
  const contents = JSON.parse(new TextDecoder().decode(packed));
  const cards = await Promise.all(contents.map((panel) => PANELS[panel.type](panel)));
  if (turn !== state.turn) return;
  for (const plot of panels.querySelectorAll(".js-plotly-plot")) Plotly.purge(plot);
  showTooltip(null);
  panels.replaceChildren(...cards.map((card) => card.element));
  state.cards = cards;
  await Promise.all(cards.map((card) => card.draw?.(query)));
  if (turn === state.turn) panels.setAttribute("aria-busy", false);
}

function showNavigation(current) {
  const link = (view) => el("a", view.title, {
    href: addressOf(view.title),
    "aria-current": view === current ? "page" : null,
    onclick: () => (openView(view.title), scrollTo(0, 0), false),
  });
  const ofTrace = state.subject?.views ?? [];
  const divider = report.views.length && ofTrace.length ? el(".quiet", "Profiler trace") : "";
  byId("views").replaceChildren(...report.views.map(link), divider, ...ofTrace.map(link));
  byId("heading").textContent = current.title;
  byId("switcher").replaceChildren(...(ofTrace.includes(current) ? switches() : []));
}

// Each switch offers what exists under the choices to its left.
function switches() {
  const keys = Object.keys(SWITCHES);
  return keys.flatMap((key, position) => {
    const siblings = report.subjects.filter((each) =>
      keys.slice(0, position).every((outer) => each[outer] === state.subject[outer]));
    const values = [...new Set(siblings.map((each) => each[key]))];
    if (values.length < 2 && key !== "worker") return [];
    const select = el("select", { name: key }, values.map((value) => el("option", String(value))));
    select.selectedIndex = values.indexOf(state.subject[key]);
    select.onchange = () => {
      const choices = siblings.filter((each) => each[key] === values[select.selectedIndex]);
      state.subject = choices.find((each) => each.span === state.subject.span) ?? choices[0];
      openView(state.title);
    };
    return [el("label", SWITCHES[key], select)];
  });
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  byId("theme").textContent = theme === "dark" ? "Light theme" : "Dark theme";
}

function followAddress() {
  const address = new URLSearchParams(location.hash.slice(1));
  state.subject = report.subjects[Number(address.get("trace"))] ?? report.subjects[0];
  openView(address.get("view"));
}

setTheme(remembered("theme") ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light"));
byId("theme").onclick = () => {
  const theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  remembered("theme", theme);
  setTheme(theme);
  openView(state.title);
};
byId("editor").append(...Object.keys(EDITORS).map((name) => el("option", name)));
if (remembered("editor") in EDITORS) byId("editor").value = remembered("editor");
byId("editor").onchange = () => {
  remembered("editor", byId("editor").value);
  openView(state.title);
};
addEventListener("hashchange", followAddress);
followAddress();


// Lays out the sections. The address holds the whole view, so it can be sent, and Back restores it.

const FILTERS = ["op", "group"];
const [FIRST_ROWS, MOST_ROWS_PRINTED] = [25, 500];
const [root, main] = [document.documentElement, document.querySelector("main")];

async function unpack(index) {
  const bytes = Uint8Array.from(atob(document.querySelectorAll('script[type="application/gzip"]')[index].text), (byte) => byte.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const overview = await unpack(0);
const expanded = new Set(); // the lists and tables that the reader has asked to see whole
let [state, run, printing, undrawn] = [{}, null, false, []];

// It names the run, so that it shows the same after the page is rebuilt with later ones.
function address(changes) {
  return `#${new URLSearchParams(Object.entries({ ...state, at: "", run: run.name, ...changes }).filter(([, value]) => value))}`;
}

const go = (changes) => (location.hash = address(changes));
const following = (link) => ({ op: "", group: "", ...link });
const again = (event) => event.target.hash === location.hash && open(); // which is no change of address
const anchor = (link, text, more) => make("a", { href: address(following(link)), click: again, ...more }, text);

function menu(label, key, options, chosen, more) {
  const select = make("select", { id: `menu-${key}`, change: () => go({ [key]: select.value, ...more }) });
  select.append(...options.map(([value, text]) => new Option(text ?? value, value, false, value === chosen)));
  return make("label", {}, label, select);
}

function firstOf(rows, key, first) {
  const count = expanded.has(key) ? rows.length : printing ? MOST_ROWS_PRINTED : first;
  if (rows.length <= count + 5) return [rows, null];
  const button = make("button", { click: () => (expanded.add(key), render()) }, "Show all");
  return [rows.slice(0, count), make("p", {}, make("small", {}, `${(rows.length - count).toLocaleString("en")} more are not shown. `), button)];
}

function shade(cell, below) {
  const share = cell === "failed" ? 0 : read(cell)?.value / 100;
  if (share < below) return `color-mix(in srgb, var(--slow) ${Math.min(35 + (below - share) * 160, 100)}%, var(--card))`;
  return share >= below ? "color-mix(in srgb, var(--good) 12%, var(--card))" : cell && "var(--grid)";
}

function tableOf(view, key) {
  const columns = Object.entries(view.table).map(([name, cells]) => {
    const figures = cells.every((cell) => ["", "-"].includes(cell) || read(cell.replace(",", ""))) || view.shaded?.includes(name);
    return { name, cells, kind: figures ? "figure" : cells.every((cell) => cell.length <= 24) ? "short" : "long" };
  });
  const isChosen = (row) => Boolean(state.host) && [view.table.host?.[row], view.table.with?.[row]].includes(state.host);
  const all = range(columns[0].cells.length).sort((a, b) => isChosen(b) - isChosen(a));
  const [rows, rest] = firstOf(view.newestFirst ? all.reverse() : all, key, view.links ? 10 : view.table.size ? 40 : FIRST_ROWS);
  const cell = ({ name, cells, kind }, index, row) => {
    const fill = view.shaded?.includes(name) && shade(cells[row], view.shaded_below ?? 0);
    return make("td", { class: kind, "data-column": name, style: fill && `background:${fill};color:var(--ink)` }, !index && view.links ? anchor(view.links[row], cells[row]) : cells[row]);
  };
  const table = make(
    "table", { tabindex: 0, "aria-label": view.title },
    make("thead", {}, make("tr", {}, columns.map(({ name, kind }) => make("th", { class: kind, scope: "col" }, name)))),
    make("tbody", {}, rows.map((row) => make("tr", { "data-tone": view.tones?.[row], "aria-current": isChosen(row) }, columns.map((column, index) => cell(column, index, row))))),
  );
  return make("div", {}, table, rest);
}

// A trend holds every size of its sweep: this is the view of one.
function atSize(trend, size) {
  const started = (index) => overview.runs[index].started.slice(0, 19).replace("T", " ");
  const column = (name, cells) => cells && { [name]: trend.runs.map((index) => cells[index] ?? "") };
  const lines = Object.fromEntries(Object.keys(trend.sizes[size]).map((name) => [name, name]));
  const rules = Object.entries(trend.upgrades ?? {}).map(([index, label]) => ({ axis: "x", at: started(index), label }));
  const names = trend.runs.map((index) => overview.runs[index].name);
  return {
    title: trend.title,
    table: { run: names, started: trend.runs.map(started), ...trend.sizes[size], ...column("mark", trend.marks?.[size]), ...column("changed", trend.upgrades) },
    charts: [{ kind: "lines", title: `Time at ${size}`, x: "started", y: lines, rules }],
    links: names.map((name) => ({ run: name, at: "verdict" })),
    newestFirst: true,
  };
}

function viewOf(section, view, titled) {
  const parts = [titled && make("h3", {}, view.title)];
  if (view.sizes) {
    const sizes = Object.keys(view.sizes);
    const size = sizes.includes(state.size) ? state.size : (view.size ?? sizes.at(-1));
    const options = sizes.map((each) => [each, each + (view.marks?.[each] ? " (marked)" : "")]);
    if (!printing) parts.push(make("p", {}, menu("Size", "size", options, size, { trends: view.title })));
    view = atSize(view, size);
  }
  const key = `${section.id} ${view.title}`;
  const figures = (view.charts ?? []).map((chart) => {
    const holder = make("figure");
    undrawn.push([holder, chart, view]);
    return holder;
  });
  if (figures.length) parts.push(make("div", { class: "charts" }, figures));
  parts.push(view.notes?.map((note) => make("p", { class: "note" }, note)));
  if (view.shaded) {
    const steps = [50, 60, 70, 80, 90, 100].map((share) => [shade(`${share}%`, view.shaded_below ?? 0), `${share}%`]);
    parts.push(scale(steps));
  }
  // The chart of a trend or of pairs says what its long table does.
  if (!view.newestFirst && view.charts?.[0].kind !== "pairs") parts.push(tableOf(view, key));
  else if (expanded.has(`${key} table`)) parts.push(tableOf(view, key));
  else parts.push(make("button", { id: `table-${section.id}`, click: () => (expanded.add(`${key} table`), render()) }, "Show the figures"));
  return make("div", { class: "view", "data-title": view.title }, parts);
}

function sectionOf(section) {
  const all = section.views ?? [];
  const views = all.filter((view) => FILTERS.every((name) => !state[name] || !view[name] || view[name] === state[name]));
  if (all.length && !views.length) return null;
  const chosen = views.find((view) => view.title === state[section.id]) ?? views[0];
  const hasMenu = views.length > 1 && !printing;
  const [items, rest] = firstOf(section.items ?? [], section.id, FIRST_ROWS);
  const itemOf = ({ label, text, tone, link }) =>
    make("li", { "data-tone": tone }, label && [make("b", {}, `${label}:`), " "], make("span", {}, text.split(/(?<=\n)/).map((line, index) => (index ? make("small", {}, line) : line))), link && [" ", anchor(link, "Show", { class: "go" })]);
  return make(
    "section", { id: section.id, tabindex: -1, "data-tone": section.tone },
    make("h2", {}, section.title),
    items.length && make("ul", {}, items.map(itemOf)),
    rest,
    hasMenu && menu(`${views.indexOf(chosen) + 1} of ${views.length}`, section.id, views.map((view) => [view.title]), chosen.title),
    (hasMenu ? [chosen] : views).map((view) => viewOf(section, view, !hasMenu && (view.group || all.length > 1))),
    section.note && make("p", {}, make("small", {}, section.note)),
  );
}

function runHeading() {
  const options = overview.runs.toReversed().map(({ name, label, tone }) => [name, [name, label, { fault: "(fault)" }[tone]].filter(Boolean).join(" ")]);
  const title = `Run ${run.name}, started ${run.started.slice(0, 19).replace("T", " ")} UTC`;
  const lost = state.run && state.run !== run.name && make("p", { role: "alert" }, `This page has no run ${state.run}. It shows the latest.`);
  return make("section", { id: "run" }, make("h2", {}, title), lost, options.length > 1 && !printing && menu("Open", "run", options, run.name, { host: "" }));
}

function render() {
  const [focused, top] = [document.activeElement.id, scrollY];
  root.dataset.theme = state.theme ?? "";
  root.classList.toggle("printing", printing);
  const views = [...overview.sections, ...run.sections].flatMap((section) => section.views ?? []);
  const filters = FILTERS.map((name) => {
    const values = new Set([state[name], ...views.map((view) => view[name])].filter(Boolean));
    return menu(name[0].toUpperCase() + name.slice(1), name, [["", "all"], ...[...values].map((value) => [value])], state[name]);
  });
  document.querySelector("nav").replaceChildren(...filters, menu("Theme", "theme", [["", "system"], ["light"], ["dark"]], state.theme));
  const narrowed = FILTERS.filter((name) => state[name]).map((name) => `${name} ${state[name]}`);
  undrawn = [];
  const parts = [narrowed.length && make("p", {}, `Only the charts of ${narrowed.join(" and ")} are shown.`), ...overview.sections.map(sectionOf), runHeading(), ...run.sections.map(sectionOf)];
  main.replaceChildren(...parts.filter(Boolean));
  // Each step measures everything before it changes anything, which spares the browser a layout for each.
  const widths = undrawn.map(([holder]) => Math.max(holder.clientWidth, 240));
  for (const [index, each] of undrawn.entries()) drawChart(...each, widths[index], (link) => go(following(link)));
  for (const form of ["tight", "cards"]) {
    const wide = [...main.querySelectorAll("table")].filter((table) => table.offsetWidth > table.parentNode.clientWidth + 1);
    for (const table of wide) table.classList.add(form);
  }
  scrollTo(0, top);
  document.getElementById(focused)?.focus({ preventScroll: true });
}

async function open() {
  const asked = location.hash;
  main.ariaBusy = "true";
  const wanted = Object.fromEntries(new URLSearchParams(asked.slice(1)));
  const chosen = [wanted.run, overview.first].map((name) => overview.runs.find((each) => each.name === name)).find(Boolean);
  chosen.sections ??= await unpack(overview.runs.indexOf(chosen) + 1);
  if (asked !== location.hash) return;
  [state, run] = [wanted, chosen];
  render();
  const target = document.getElementById(state.at);
  target?.focus({ preventScroll: true });
  (state.at === "verdict" ? document.getElementById("run") : target)?.scrollIntoView();
  main.ariaBusy = "false";
}

let width = innerWidth;
await open();
addEventListener("hashchange", open);
addEventListener("resize", () => width !== (width = innerWidth) && render());
addEventListener("beforeprint", () => ((printing = true), render()));
addEventListener("afterprint", () => ((printing = false), render()));

"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const [BLUE, RED, GREEN, GREY] = ["#1f5fbf", "#c0281c", "#1a7f4b", "#566274"];
const GROUP_COLOURS = { "median group": BLUE, "slowest group": RED, "fastest group": GREEN };
const FILTERS = ["op", "group"];

// Plotly reads its labels as HTML, and %{...} in a hover text as a field.
const text = (value) => String(value).replace(/[&<>%]/g, (mark) => `&#${mark.charCodeAt(0)};`);
const unpacked = (base64, Kind) => new Kind(Uint8Array.from(atob(base64), (byte) => byte.charCodeAt(0)).buffer);
const titled = (title, more) => ({ title: { text: title }, automargin: true, ...more });

function sizeName(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  return `${Number((bytes / 1024 ** power).toPrecision(4))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function plot(chart, traces, layout) {
  const usual = { height: 320, margin: { t: 28, r: 12, b: 40, l: 56 }, legend: { orientation: "h", y: 1, yanchor: "bottom" } };
  return Plotly.react(chart, traces, { ...usual, ...layout }, { responsive: true, displayModeBar: false });
}

function ceilingTrace(x, y) {
  return { x, y, name: "ceiling", mode: x.length > 1 ? "lines" : "markers", line: { color: GREY, dash: "dash" } };
}

function labelled(names) {
  const step = Math.ceil(names.length / 48);
  const tickvals = names.map((_, index) => index).filter((index) => index % step === 0);
  return { tickvals, ticktext: tickvals.map((index) => text(names[index])), automargin: true, showgrid: false, zeroline: false };
}

// `cells` are [column, row, value].
function heatMap(columns, rows, cells, more) {
  const z = rows.map(() => columns.map(() => null));
  const hover = rows.map(() => columns.map(() => ""));
  for (const [column, row, value] of cells) {
    z[row][column] = value;
    hover[row][column] = `${text(columns[column])}<br>${text(rows[row])}<br>${value.toPrecision(4)}`;
  }
  const zmax = cells.reduce((most, [, , value]) => Math.max(most, value), 0);
  return { type: "heatmap", z, text: hover, hoverinfo: "text", hoverongaps: false, xgap: 1, ygap: 1, colorscale: "Viridis", zmin: 0, zmax, ...more };
}

const DRAW = {
  sizes(view, [left, right]) {
    const x = view.sizes.map((size) => Math.max(size, 1));
    const ticks = x.filter((_, index) => index % Math.ceil(x.length / 7) === 0);
    const xaxis = () => titled("size", { type: "log", tickvals: ticks, ticktext: ticks.map(sizeName) });
    const traces = (figure) =>
      Object.entries(view.lines).map(([name, line]) => ({
        x, y: line[figure], name, mode: "lines+markers", line: { color: GROUP_COLOURS[name] },
        text: line.hosts.map((hosts, index) => `${sizeName(view.sizes[index])} on ${text(hosts)}`),
        hovertemplate: "%{y:.4g}<br>%{text}",
      }));
    const ceiling = view.ceiling ? [ceilingTrace(x, x.map(() => view.ceiling))] : [];
    plot(left, [...traces("rate"), ...ceiling], { xaxis: xaxis(), yaxis: titled(view.rate_name, { rangemode: "tozero" }) });
    plot(right, traces("time"), { xaxis: xaxis(), yaxis: titled("time, us", { type: "log", exponentformat: "none", minorloglabels: "complete", dtick: "D2" }) });
  },

  trends(view, [chart], panel, isNew) {
    const menu = panel.querySelector(".size");
    if (isNew) {
      const regressed = new Set(view.regressions.map(([size]) => size));
      fill(menu, view.sizes.map((size) => sizeName(size) + (regressed.has(size) ? " (regression)" : "")));
      menu.selectedIndex = regressed.size ? view.sizes.findLastIndex((size) => regressed.has(size)) : view.sizes.length - 1;
    }
    const runs = Array.from(unpacked(view.runs, Uint32Array));
    const start = menu.selectedIndex * runs.length;
    const y = Array.from(unpacked(view.times, Float32Array).subarray(start, start + runs.length));
    const when = (run) => data.dates[run].slice(0, 19);
    const trend = { x: runs.map(when), y, text: runs.map((run) => text(data.names[run])), name: "time", mode: "lines+markers", marker: { size: 4 }, line: { color: BLUE, width: 1 } };
    const steps = view.regressions.filter(([size]) => size === view.sizes[menu.selectedIndex]).map(([, run]) => run);
    const marks = { x: steps.map(when), y: steps.map((run) => y[runs.indexOf(run)]), name: "regression begins", mode: "markers", marker: { color: RED, size: 12, symbol: "diamond" } };
    const at = (run) => ({ x: when(run), x0: when(run), x1: when(run), yref: "paper" });
    plot(chart, [trend, marks], {
      xaxis: { type: "date" },
      yaxis: titled("time, us"),
      shapes: view.upgrades.map(([run]) => ({ ...at(run), type: "line", y0: 0, y1: 1, line: { color: GREY, dash: "dot", width: 1 } })),
      annotations: view.upgrades.map(([run, what]) => ({
        ...at(run), y: 1, xanchor: "right", showarrow: false, hovertext: text(what), text: view.upgrades.length > 6 ? "v" : text(what),
      })),
    });
  },

  pairs(view, [chart]) {
    const mirrored = (cells) => cells.flatMap(([a, b, value]) => [[a, b, value], [b, a, value]]);
    const failed = mirrored(view.failed);
    const map = heatMap(view.hosts, view.hosts, mirrored(view.cells), { colorbar: { title: { text: view.rate_name, side: "right" } } });
    const crosses = { x: failed.map(([a]) => a), y: failed.map(([, b]) => b), name: "failed", mode: "markers", hoverinfo: "name", marker: { symbol: "x", color: RED, size: 10 } };
    plot(chart, [map, crosses], {
      height: Math.min(Math.max(320, 200 + 16 * view.hosts.length), 900), showlegend: false,
      xaxis: labelled(view.hosts), yaxis: { ...labelled(view.hosts), autorange: "reversed" },
    });
  },

  nodes(view, [chart]) {
    const shown = view.sweeps.filter(passesFilters);
    const hosts = [...new Set(view.cells.map(([host]) => host))].sort();
    const columns = new Map(hosts.map((host, index) => [host, index]));
    const cells = view.cells.map(([host, sweep, share]) => [columns.get(host), shown.indexOf(view.sweeps[sweep]), share]);
    const scale = { zmin: 50, zmax: 150, colorscale: [[0, RED], [0.5, "#e9edf2"], [1, BLUE]], colorbar: { ticksuffix: "%" } };
    const map = heatMap(hosts, shown.map((sweep) => sweep.title), cells.filter(([, row]) => row >= 0), scale);
    const names = shown.map((sweep) => sweep.label);
    plot(chart, [map], { height: Math.min(Math.max(320, 140 + 24 * shown.length), 900), xaxis: labelled(hosts), yaxis: { ...labelled(names), autorange: "reversed" } });
  },

  stages(view, [chart]) {
    const x = view.nodes.map(String);
    const dots = view.groups.flatMap((groups, stage) => groups.map(([rate, where]) => [x[stage], rate, text(where)]));
    const column = (index) => dots.map((dot) => dot[index]);
    const traces = [
      { x, y: view.medians, name: "median group", mode: "lines", line: { color: BLUE } },
      { x: column(0), y: column(1), text: column(2), name: "groups", mode: "markers", marker: { color: BLUE, opacity: 0.5, size: 9 } },
      ...(view.ceilings.some(Boolean) ? [ceilingTrace(x, view.ceilings)] : []),
    ];
    plot(chart, traces, { xaxis: titled("nodes", { type: "category" }), yaxis: titled(view.rate_name, { rangemode: "tozero" }) });
  },

  sms(view, [chart]) {
    const traces = view.lines.map((line) => ({ ...line, mode: "lines+markers" }));
    plot(chart, traces, { showlegend: true, xaxis: titled("SMs"), yaxis: titled(view.rate_name, { rangemode: "tozero" }) });
  },

  moe(view, [chart]) {
    const traces = view.bars.map((bars) => ({ type: "bar", name: text(bars.name), x: bars.x.map(text), y: bars.y }));
    const counts = [...new Set(traces.flatMap((trace) => trace.x))].sort((a, b) => a - b);
    plot(chart, traces, { showlegend: true, xaxis: titled("tokens", { type: "category", categoryarray: counts }), yaxis: titled("time, us") });
  },
};

function fill(menu, names) {
  menu.replaceChildren(...names.map((name) => new Option(name)));
}

function passesFilters(item) {
  if (item.sweeps) return item.sweeps.some(passesFilters);
  return FILTERS.every((name) => {
    const menu = document.getElementById(`filter-${name}`);
    return menu.selectedIndex <= 0 || menu.selectedOptions[0].textContent === item[name];
  });
}

function draw(panel, isNew) {
  const view = data.panels[panel.id].filter(passesFilters)[panel.querySelector(".view").selectedIndex];
  if (view) DRAW[panel.id](view, panel.querySelectorAll(".charts > div"), panel, isNew);
}

function applyFilters() {
  for (const panel of document.querySelectorAll(".panel")) {
    const views = data.panels[panel.id].filter(passesFilters);
    panel.hidden = !views.length;
    fill(panel.querySelector(".view"), views.map((view) => view.title));
    setTimeout(draw, 0, panel, true); // one at a time, so that the first shows while the rest are drawn
  }
  for (const row of document.querySelectorAll("tr[data-op]")) row.hidden = !passesFilters(row.dataset);
}

for (const name of FILTERS) {
  const menu = document.getElementById(`filter-${name}`);
  const values = Object.values(data.panels).flat().map((view) => view[name]).filter((value) => value !== undefined);
  fill(menu, ["all", ...new Set(values)]);
  menu.addEventListener("change", applyFilters);
}
for (const panel of document.querySelectorAll(".panel")) {
  panel.addEventListener("change", (event) => draw(panel, event.target.classList.contains("view")));
}
applyFilters();

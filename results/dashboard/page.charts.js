// Draws the cells of a view's table as SVG. Nothing here makes a figure: only places, and the numbers on axes.

const UNITS = [
  { us: 1, ms: 1e3, s: 1e6 },
  { B: 1, KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30, TiB: 2 ** 40 },
  ...["B/s", "bit/s"].map((unit) => ({ [unit]: 1, [`k${unit}`]: 1e3, [`M${unit}`]: 1e6, [`G${unit}`]: 1e9 })),
  { "%": 1 },
  { "": 1 },
];
const VIRIDIS = ["#440154", "#46327e", "#365c8d", "#277f8e", "#1fa187", "#4ac16d", "#a0da39", "#fde725"];
const [DAY, LETTER] = [864e5, 6.6]; // in milliseconds, and in pixels
const SVG_TAGS = new Set(["svg", "line", "path", "circle", "rect", "text"]);

// Children are appended as nodes or as text, never parsed, so users' text stays text.
function make(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

// "637.5 ms" as 637500 in the units of time; null for a cell that is no figure.
function read(cell) {
  const [, number, unit] = /^([+-]?[\d.]+(?:e[+-]\d+)?) ?([a-zA-Z/%]*)$/.exec(cell) ?? [];
  const units = number && UNITS.find((each) => Object.hasOwn(each, unit));
  return units ? { value: number * units[unit], units } : null;
}

function said(value, units) {
  const [unit, size] = Object.entries(units).findLast(([, size]) => size <= Math.abs(value) * 1.0001) ?? Object.entries(units)[0];
  return value ? `${Number((value / size).toPrecision(4))}${unit === "%" ? "" : " "}${unit}`.trim() : "0";
}

const lowest = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const highest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const range = (count) => Array.from({ length: count }, (_, index) => index);
const clipped = (text, room) => (text.length * LETTER > room ? `${text.slice(0, Math.max(room / LETTER - 1, 1))}…` : text);
const colour = (index) => `var(--line${index % 6})`;
const nameOf = (chart, table, row) => chart.by.map((column) => table[column][row]).join(", ");
const cross = (x, y, size) => make("path", { class: "failed", d: `M${x} ${y}l${size} ${size}m0 ${-size}l${-size} ${size}` });

// An axis has `at`, from a value to a share of its length, and `ticks`, which always reach around the values.
function axis(figures, log, fromZero = true) {
  const values = figures.map((each) => each.value);
  let [low, high] = [lowest(values), highest(values)];
  let ticks;
  if (log && low > 0 && high > 10 * low) {
    const first = Math.floor(Math.log10(low));
    const decades = range(Math.ceil(Math.log10(high)) - first + 1).map((index) => 10 ** (first + index));
    ticks = decades.flatMap((each) => (high < 300 * low ? [each, 2 * each, 5 * each] : [each]));
    ticks = ticks.filter((_, index) => !(ticks[index + 1] <= low || ticks[index - 1] >= high));
  } else {
    log = false;
    [low, high] = fromZero ? [Math.min(low, 0), Math.max(high, 0)] : [low * 0.98, high * 1.02];
    const rough = (high - low || 1) / 5;
    const step = [1, 2, 5, 10].map((each) => each * 10 ** Math.floor(Math.log10(rough))).find((each) => each >= rough);
    const first = Math.floor(low / step);
    ticks = range(Math.max(Math.ceil(high / step) - first, 1) + 1).map((index) => (first + index) * step);
  }
  return { at: spanning(ticks, log), ticks: ticks.map((value) => [value, said(value, figures[0].units)]) };
}

function spanning(values, log) {
  const form = log ? (value) => Math.log2(Math.max(value, 0.5)) : (value) => value;
  const [low, high] = [form(lowest(values)), form(highest(values))];
  return (value) => (high > low ? (form(value) - low) / (high - low) : 0.5);
}

function legend(entries) {
  return make("div", { class: "legend" }, entries.map(([name, style]) => make("span", {}, make("i", { style }), name)));
}

// With "bounds", a name stands at the upper end of its colour.
function scale(steps, kind = "") {
  return make("div", { class: `legend scale ${kind}` }, steps.map(([fill, name]) => make("span", {}, make("i", { style: `background:${fill}` }), make("bdi", {}, name))));
}

function drawLines(chart, view, rows, width) {
  const { table } = view;
  const dated = chart.x === "started";
  const placeOf = (cell) => (dated ? Date.parse(`${cell}Z`) : read(cell)?.value);
  const parts = chart.by ? [...Map.groupBy(rows, (row) => nameOf(chart, table, row))] : [[null, rows]];
  const lines = Object.entries(chart.y).flatMap(([name, column]) =>
    parts.map(([part, own]) => ({
      name: part ?? name,
      points: own.map((row) => ({ row, column, x: placeOf(table[chart.x][row]), y: read(table[column][row]) })),
    })),
  );
  const points = lines.flatMap((line) => line.points.filter((point) => point.y).map((point) => Object.assign(point, { line })));
  if (!points.length) return null;
  const rules = chart.rules ?? [];
  const y = axis([...points.map((point) => point.y), ...rules.filter((rule) => rule.axis === "y").map((rule) => read(rule.at))], chart.log?.includes("y"), !dated);
  const places = new Map(rows.map((row) => [placeOf(table[chart.x][row]), table[chart.x][row]]).sort((a, b) => a[0] - b[0]));
  const x = spanning([...places.keys()], chart.log?.includes("x"));
  const height = 250;
  const [left, right, top, bottom] = [highest(y.ticks.map(([, name]) => name.length)) * LETTER + 8, width - 26, 14, height - 36];
  const [across, up] = [(value) => left + 8 + x(value) * (right - left - 8), (value) => bottom - y.at(value) * (bottom - top)];
  const shapes = y.ticks.map(([value, name]) => [
    make("line", { class: "grid", x1: left, x2: right, y1: up(value), y2: up(value) }),
    make("text", { class: "y", x: left - 5, y: up(value) + 4, "text-anchor": "end" }, name),
  ]);
  const withinDays = highest([...places.keys()]) - lowest([...places.keys()]) < 3 * DAY;
  let free = -Infinity;
  for (const [value, cell] of places) {
    const name = dated ? (withinDays ? cell.slice(5, 16) : cell.slice(0, 10)) : cell;
    const half = (name.length * LETTER) / 2;
    const centre = Math.min(across(value), width - half);
    if (centre - half < free) continue;
    free = centre + half + 18;
    shapes.push(
      make("line", { class: "grid", x1: across(value), x2: across(value), y1: top, y2: bottom + 4 }),
      make("text", { class: "x", x: centre, y: bottom + 16, "text-anchor": "middle" }, name),
    );
  }
  shapes.push(make("text", { x: (left + right) / 2, y: height - 4, "text-anchor": "middle" }, dated ? "started, UTC" : chart.x));
  for (const [index, line] of lines.entries()) {
    const own = line.points.filter((point) => point.y);
    for (const point of own) Object.assign(point, { left: across(point.x), top: up(point.y.value) });
    const path = line.points.map((point, at) => (point.y ? `${line.points[at - 1]?.y ? "L" : "M"}${point.left} ${point.top}` : "")).join("");
    const dots = own.map((point) => `M${point.left} ${point.top}h0`).join("");
    const stroke = { fill: "none", stroke: colour(index), "stroke-linecap": "round" };
    shapes.push(
      make("path", { ...stroke, class: "series", d: path, "stroke-width": own.length > 60 ? 1 : 1.8, "stroke-dasharray": index % 2 && "4 4" }),
      make("path", { ...stroke, d: dots, "stroke-width": own.length > 60 ? 3 : 6 - (index % 2) }),
    );
  }
  for (const [index, rule] of rules.entries()) {
    const at = rule.axis === "x" ? across(placeOf(rule.at)) : up(read(rule.at).value);
    const ends = rule.axis === "x" ? { x1: at, x2: at, y1: top, y2: bottom } : { x1: left, x2: right, y1: at, y2: at };
    const onLeft = rule.axis === "x" && at > (left + right) / 2;
    const where = rule.axis === "x" ? { x: at + (onLeft ? -5 : 5), y: top + 26 + (index % 3) * 14 } : { x: left + 5, y: at - 4 };
    const name = clipped(dated ? rule.label : `${rule.label} ${rule.at}`, onLeft ? where.x : width - where.x);
    shapes.push(make("line", { class: dated ? "rule upgrade" : "rule", ...ends }));
    if (index >= rules.length - 3) shapes.push(make("text", { class: "label", ...where, "text-anchor": onLeft && "end" }, name));
  }
  const marked = points.filter((point) => point.line === lines.at(-1) && table.mark?.[point.row]);
  shapes.push(marked.map((point) => make("circle", { class: "mark", cx: point.left, cy: point.top, r: 5, fill: "var(--fault)" })));
  const failed = lines.at(-1).points.filter((point) => !point.y && table.mark?.[point.row]);
  shapes.push(failed.map((point) => cross(across(point.x) - 5, bottom - 10, 10)));
  const names = [
    ...(lines.length > 1 || chart.by ? lines.map((line, index) => [line.name, `background:${colour(index)}`]) : []),
    ...[...new Set(marked.map((point) => table.mark[point.row]))].map((name) => [name, "background:var(--fault);border-radius:6px"]),
  ];
  for (const point of points) {
    const beside = [point.line.name === "slowest group" && !dated && table["slowest group"], table.run, table.mark, table.changed];
    const more = beside.map((cells) => cells?.[point.row]).filter(Boolean);
    point.text = [`${chart.x} ${table[chart.x][point.row]}`, `${point.line.name}: ${table[point.column][point.row]}`, ...more].join(" · ");
  }
  return { height, shapes, points, key: legend(names) };
}

function drawBars(chart, { table }, rows, width) {
  const [column] = Object.values(chart.y);
  const figures = rows.map((row) => read(table[column][row]));
  if (!figures.some(Boolean)) return null;
  const x = axis(figures.filter(Boolean));
  const [across, bottom] = [(value) => 6 + x.at(value) * (width - 34), rows.length * 36 + 4];
  const points = [];
  const shapes = x.ticks.map(([value, name]) => [
    make("line", { class: "grid", x1: across(value), x2: across(value), y1: 0, y2: bottom }),
    make("text", { class: "x", x: across(value), y: bottom + 14, "text-anchor": "middle" }, name),
  ]);
  for (const [index, row] of rows.entries()) {
    const [end, top] = [across(figures[index]?.value ?? 0), index * 36 + 20];
    const figure = figures[index] ? table[column][row] : table.status?.[row];
    points.push({ row, left: end, top: top + 7, text: `${nameOf(chart, table, row)}: ${figure}` });
    shapes.push(
      make("rect", { x: 6, y: top, width: end - 6, height: 14, fill: colour(0) }),
      make("text", { class: "label", x: 6, y: top - 4 }, `${clipped(nameOf(chart, table, row), width - 80)}: ${figure}`),
    );
  }
  return { height: bottom + 20, shapes, points };
}

function drawPairs(chart, { table }, rows, width) {
  const [[other, column]] = Object.entries(chart.y);
  const places = new Map(chart.hosts.map((host, index) => [host, index]));
  const figures = rows.map((row) => read(table[column][row]));
  const { units } = figures.find(Boolean);
  const most = highest(figures.map((each) => each?.value ?? 0));
  const margin = Math.min(highest(chart.hosts.map((host) => host.length)) * LETTER + 8, width / 3);
  const side = Math.min((width - margin) / places.size, 30, 640 / places.size);
  const [shapes, points] = [[], []];
  for (const [host, index] of places) {
    if (index % Math.ceil(10 / side)) continue;
    const [name, middle] = [clipped(host, margin - 6), (index + 0.5) * side + 4];
    shapes.push(
      make("text", { class: "y", x: margin - 4, y: middle, "text-anchor": "end" }, name),
      make("text", { class: "x", transform: `translate(${margin + middle} ${places.size * side + 4}) rotate(-90)`, "text-anchor": "end" }, name),
    );
  }
  shapes.push(make("rect", { class: "grid", x: margin, width: places.size * side, height: places.size * side, fill: "none" }));
  for (const row of rows) {
    const pair = [table[chart.x][row], table[other][row]];
    if (!pair.every((host) => places.has(host))) continue;
    for (const [a, b] of [pair, pair.toReversed()]) {
      const [x, y, size] = [margin + places.get(b) * side, places.get(a) * side, side - (side > 6)];
      const fill = figures[row] && VIRIDIS[Math.min(Math.floor((figures[row].value / most) * 8), 7)];
      shapes.push(fill ? make("rect", { class: "cell", x, y, width: size, height: size, fill }) : cross(x + 1, y + 1, size - 2));
      points.push({ row, line: a, left: x + size / 2, top: y + size / 2, text: `${a} with ${b}: ${table[column][row]}` });
    }
  }
  points.sort((a, b) => a.top - b.top || a.left - b.left);
  const key = scale(VIRIDIS.map((fill, index) => [fill, index % 2 ? said(Number(((most * (index + 1)) / 8).toPrecision(3)), units) : ""]), "bounds");
  return { height: places.size * side + margin, shapes, points, key };
}

// The pointer and the arrow keys move one cursor over the points, and its figure is written below the chart.
function drawChart(holder, chart, view, width, open) {
  const rows = range(view.table[chart.x].length).filter((row) => Object.entries(chart.where ?? {}).every(([name, cell]) => view.table[name][row] === cell));
  const drawn = { lines: drawLines, bars: drawBars, pairs: drawPairs }[chart.kind](chart, view, rows, width);
  if (!drawn) return;
  const { height, shapes, points, key } = drawn;
  const [cursor, output] = [make("circle", { class: "cursor", r: 0 }), make("output")];
  let current = points[0];
  const point = (chosen) => {
    current = chosen ?? current;
    for (const [name, value] of Object.entries({ cx: current.left, cy: current.top, r: 7 })) cursor.setAttribute(name, value);
    output.textContent = current.text;
  };
  const nearest = (among, left, top) => {
    const distance = (each) => Math.hypot(each.left - left, each.top - top);
    return among.reduce((best, each) => (distance(each) < distance(best) ? each : best), among[0]);
  };
  const under = (event) => {
    const box = svg.getBoundingClientRect();
    point(nearest(points, ((event.clientX - box.left) * width) / box.width, ((event.clientY - box.top) * width) / box.width));
  };
  const follow = () => view.links && open(view.links[current.row]);
  const keydown = (event) => {
    const [index, lines] = [points.indexOf(current), [...new Set(points.map((each) => each.line))]];
    const beside = (step) => nearest(points.filter((each) => each.line === lines[lines.indexOf(current.line) + step]), current.left, current.top);
    const moves = { ArrowLeft: points[index - 1], ArrowRight: points[index + 1], ArrowUp: beside(-1), ArrowDown: beside(1), Home: points[0], End: points.at(-1) };
    if (event.key === "Enter") follow();
    if (!Object.hasOwn(moves, event.key) || event.altKey) return;
    event.preventDefault();
    point(moves[event.key]);
  };
  const label = `${chart.title}. The arrow keys read its figures.`;
  const events = { pointermove: under, click: (event) => (under(event), follow()), focus: () => point(), keydown };
  const svg = make("svg", { width, height, viewBox: `0 0 ${width} ${height}`, tabindex: 0, role: "application", "aria-label": label, ...events }, shapes, cursor);
  holder.append(make("figcaption", {}, chart.title), key ?? "", svg, output);
}

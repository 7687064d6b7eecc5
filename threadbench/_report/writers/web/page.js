"use strict";
// Users' text reaches the page only through textContent.
const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8866cc", "#aa4466"];
const FIXED = new Map([["stock", "#888"], ["tuned", "#0072b2"], ["cut off", "#888"], ["ideal", "#888"]]);
const WIDTH = 390, LEFT = 62, RIGHT = 14, TOP = 20, FLOOR = 215;
const tip = document.getElementById("tip");

function add(parent, name, attributes, words) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const key in attributes) made.setAttribute(key, attributes[key]);
  if (words !== undefined) made.textContent = words;
  return parent.appendChild(made);
}

function extent(values) {
  return values.reduce(([low, high], v) => [Math.min(low, v), Math.max(high, v)], [Infinity, -Infinity]);
}

function scale([low, high], from, to, warp) {
  const span = warp(high) - warp(low);
  return (value) => from + (to - from) * (span ? 0.04 + (0.92 * (warp(value) - warp(low))) / span : 0.5);
}

function levels(low, high) {
  const found = [];
  if (high / low < 6) {
    const rough = (high - low) / 5, power = 10 ** Math.floor(Math.log10(rough));
    const step = power * [1, 2, 5, 10].find((times) => times * power >= rough);
    for (let n = Math.ceil(low / step); n * step <= high; n++) found.push(n * step);
  } else {
    for (let power = Math.floor(Math.log10(low)); 10 ** power <= high; power++)
      for (const times of high / low < 500 ? [1, 2, 5] : [1]) found.push(times * 10 ** power);
  }
  return found.filter((level) => level >= low && level <= high);
}

function amount(value, unit) {
  const short = (number) => String(Number(number.toPrecision(3)));
  if (unit !== "seconds a call") return short(value) + (unit === "speedup" ? "×" : "");
  const [name, size] = [["s", 1], ["ms", 1e-3], ["µs", 1e-6]].find(([, s]) => value >= s) || ["ns", 1e-9];
  return `${short(value / size)} ${name}`;
}

function drawAxes(svg, chart, xs, x, y, range) {
  add(svg, "text", { x: 0, y: 11 }, chart.y_name);
  for (const level of levels(...range)) {
    add(svg, "line", { x1: LEFT, x2: WIDTH - RIGHT, y1: y(level), y2: y(level), stroke: "#8883" });
    add(svg, "text", { x: LEFT - 5, y: y(level) + 4, "text-anchor": "end" }, amount(level, chart.y_name));
  }
  let free = -Infinity;
  for (const at of xs) {
    if (chart.x_scale === "words") {
      const word = chart.words[at].replace(/\w+=/g, (key) => (chart.words[at].length > 22 ? "" : key));
      const turn = `translate(${x(at) + 3} ${FLOOR + 10}) rotate(-65)`;
      add(svg, "text", { transform: turn, "text-anchor": "end" }, word.slice(0, 28));
    } else if (x(at) >= free) {
      const word = chart.x_scale === "date" ? new Date(at * 1000).toISOString().slice(0, 10) : String(at);
      add(svg, "text", { x: Math.min(x(at), WIDTH - 3.2 * word.length), y: FLOOR + 14, "text-anchor": "middle" }, word);
      free = x(at) + 7 * word.length + 12;
    }
  }
  add(svg, "text", { x: (LEFT + WIDTH) / 2, y: FLOOR + 30, "text-anchor": "middle" }, chart.x_name);
  for (const [at, word] of chart.marks) {
    add(svg, "line", { x1: x(at), x2: x(at), y1: TOP, y2: FLOOR, stroke: "#d55e00", "stroke-dasharray": 4 });
    add(svg, "text", { transform: `translate(${x(at) - 4} ${TOP}) rotate(-90)`, "text-anchor": "end" }, word);
  }
}

function hover(svg, dots, x, y) {
  const ring = add(svg, "circle", { r: 6, fill: "none", stroke: "CanvasText", visibility: "hidden" });
  svg.addEventListener("pointermove", (event) => {
    const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
    const apart = (dot) => Math.hypot(x(dot.x) - point.x, y(dot.y) - point.y);
    const near = dots.reduce((best, dot) => (apart(dot) < apart(best) ? dot : best));
    for (const [key, value] of [["cx", x(near.x)], ["cy", y(near.y)], ["visibility", "visible"]]) ring.setAttribute(key, value);
    tip.textContent = near.note;
    tip.hidden = false;
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
    tip.style.top = `${event.clientY + 16}px`;
  });
  svg.addEventListener("pointerleave", () => {
    tip.hidden = true;
    ring.setAttribute("visibility", "hidden");
  });
}

function draw(figure) {
  const chart = JSON.parse(figure.querySelector("script").textContent);
  const lines = Object.entries(chart.lines), dots = lines.flatMap(([, own]) => own);
  const svg = add(figure, "svg", { viewBox: `0 0 ${WIDTH} ${FLOOR + (chart.x_scale === "words" ? 160 : 36)}`, role: "img" });
  const xs = [...new Set(dots.map((dot) => dot.x))].sort((a, b) => a - b);
  // One wide interval must not flatten every curve.
  const [least, most] = extent(dots.map((dot) => dot.y));
  const clip = (value) => Math.min(most * 1.6, Math.max(least / 1.6, value));
  const range = extent([least / 1.05, most * 1.05, ...dots.flatMap((dot) => [clip(dot.low ?? dot.y), clip(dot.high ?? dot.y)])]);
  const x = scale(extent([...xs, ...chart.marks.map(([at]) => at)]), LEFT + (chart.x_scale === "words" ? 20 : 0), WIDTH - RIGHT, chart.x_scale === "log" ? Math.log : Number);
  const y = scale(range, FLOOR, TOP, Math.log);
  drawAxes(svg, chart, xs, x, y, range);
  const legend = figure.appendChild(Object.assign(document.createElement("div"), { className: "legend" }));
  lines.forEach(([name, own], number) => {
    const colour = FIXED.get(name) ?? COLOURS[number % COLOURS.length];
    if (!chart.unjoined.includes(name))
      add(svg, "polyline", { points: own.map((dot) => `${x(dot.x)},${y(dot.y)}`).join(" "), fill: "none", stroke: colour, "stroke-width": 1.6 });
    for (const dot of own) {
      if (dot.low) add(svg, "line", { x1: x(dot.x), x2: x(dot.x), y1: y(clip(dot.low)), y2: y(clip(dot.high)), stroke: colour, opacity: 0.5 });
      add(svg, "circle", { class: "dot", cx: x(dot.x), cy: y(dot.y), r: own.length > 60 ? 1.2 : 3, fill: colour });
    }
    if (name) legend.appendChild(Object.assign(document.createElement("span"), { textContent: `● ${name}` })).style.color = colour;
  });
  hover(svg, dots, x, y);
}

// A history can hold thousands of charts, so each is drawn only as it comes into view.
const watcher = new IntersectionObserver((entries) => {
  for (const entry of entries.filter((each) => each.isIntersecting)) {
    watcher.unobserve(entry.target);
    draw(entry.target);
  }
}, { rootMargin: "2000px" });
document.querySelectorAll(".chart").forEach((figure) => watcher.observe(figure));

for (const filter of document.querySelectorAll(".filter")) {
  const ofCharts = filter.classList.contains("charts");
  const items = [...(ofCharts ? filter.parentElement.querySelectorAll("figure") : filter.nextElementSibling.querySelectorAll("tbody tr"))];
  let texts;
  filter.querySelector("input").addEventListener("input", (event) => {
    texts ??= items.map((item) => (ofCharts ? [item.firstChild] : [...item.cells]).map((part) => part.textContent).join(" ").toLowerCase());
    const words = event.target.value.toLowerCase().split(/\s+/);
    items.forEach((item, at) => (item.hidden = !words.every((word) => texts[at].includes(word))));
    filter.querySelector("span").textContent = `${items.filter((item) => !item.hidden).length} of ${items.length}`;
  });
}

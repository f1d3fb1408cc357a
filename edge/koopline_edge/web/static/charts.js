// A chart for each quality index: the latest parts' estimates and intervals, the limits, and the gauge's readings.

import { byId, heading, html, note, show, svg } from "./dom.js";
import { clock, day, isOut, quality, STATUS_TONES, withUnit } from "./format.js";

const PER_PAGE = 6;
const TWO_ABREAST_FROM = 620;
const NARROWEST = 200;
const GAP = 24;
const HEIGHT = 196;
const MARGIN = { top: 8, right: 6, bottom: 22, left: 44 };
const DIGIT = 7.5;
const FEWEST_PLACES = 30;

let pointed = null;

const allIndices = ({ line, stage }) =>
  line.stages.filter(({ name }) => stage === null || name === stage).flatMap((each) => each.quality);

export const chartedIndices = (app) => allIndices(app).slice(app.page * PER_PAGE, (app.page + 1) * PER_PAGE);

export function drawCharts(app) {
  const names = chartedIndices(app).filter((name) => Object.hasOwn(app.series, name));
  const card = getComputedStyle(byId("charts"));
  const room = byId("charts").clientWidth - parseFloat(card.paddingLeft) - parseFloat(card.paddingRight);
  const abreast = room >= TWO_ABREAST_FROM && names.length > 1;
  const width = Math.max(Math.floor(abreast ? (room - GAP) / 2 : room) - 1, NARROWEST);
  const legend = ["estimate", "interval", "reading", "limit", "target"]
    .map((kind) => html("span.key", { class: kind }, kind === "interval" ? "90% interval" : kind));
  show("charts",
    heading(app.stage === null ? "Quality" : `Quality at ${app.stage}`, html("div.legend", legend)),
    html("div.plots", names.map((name) => figure(app, name, width))),
    allIndices(app).length === 0 && note("There is no quality index here."),
    pager(app),
  );
}

function pager(app) {
  const pages = Math.ceil(allIndices(app).length / PER_PAGE);
  const turn = (label, page) => {
    const onclick = () => Object.assign(app, { page }).refresh();
    return html("button", { onclick, disabled: page < 0 || page >= pages }, label);
  };
  return pages > 1 && html("div.row.pager",
    turn("Previous", app.page - 1), html("span.muted", `${app.page + 1} of ${pages}`), turn("Next", app.page + 1));
}

function figure(app, name, width) {
  const [index, series] = [app.line.quality[name], app.series[name]];
  const last = series.part.length - 1;
  const left = Math.max(MARGIN.left, DIGIT * quality(series.value[last], index).length);
  const x = scale(0, Math.max(last, FEWEST_PLACES), left, width - MARGIN.right);
  const at = pointed?.name === name ? Math.min(Math.max(Math.round(x.back(pointed.x)), 0), last) : null;
  const pointAt = (event) => {
    const edge = event.currentTarget.getBoundingClientRect().left;
    pointed = event.type === "pointerleave" ? null : { name, x: event.clientX - edge };
    drawCharts(app);
  };
  const onclick = (event) => {
    if (event.pointerType !== "touch" && at !== null) location.hash = `part=${encodeURIComponent(series.part[at])}`;
  };
  const events = last >= 0 && { onpointermove: pointAt, onpointerleave: pointAt, onclick };
  return html("figure",
    svg("svg.plot", { width, height: HEIGHT, role: "img", "aria-label": `${name} of the latest parts`, ...events },
      last < 0
        ? svg("text.empty", { x: width / 2, y: HEIGHT / 2 }, "No part yet")
        : marks(series, x, width, at)),
    html("figcaption", html("strong", name), last >= 0 && html("span.muted", readout(series, index, at))),
  );
}

function readout(series, index, at) {
  const row = at ?? series.part.length - 1;
  const half = quality((series.high[row] - series.low[row]) / 2, index);
  const estimate = withUnit(`${quality(series.value[row], index)} ± ${half}`, index.unit);
  if (at === null) return estimate;
  const reading = series.reading[row] === null ? "" : `, read ${quality(series.reading[row], index)}`;
  return `${series.part[row]}: ${estimate}${reading}`;
}

function marks(series, x, width, at) {
  const all = ["low", "high", "reading", "target", "lower", "upper"].flatMap((key) => series[key]);
  const known = all.filter((value) => value !== null);
  const [least, most] = [Math.min(...known), Math.max(...known)];
  const room = 0.08 * (most - least) || 1;
  const floor = HEIGHT - MARGIN.bottom;
  const y = scale(least - room, most + room, floor, MARGIN.top);
  const point = (value, row) => `${x(row).toFixed(1)},${y(value).toFixed(1)}`;
  const limitsAt = (row) => ({ lower: series.lower[row], upper: series.upper[row] });
  const dot = (kind, value, row, r) => svg(`circle.${kind}`, { cx: x(row), cy: y(value), r });
  const last = series.part.length - 1;
  return [
    ticks(least - room, most + room).map((value) => [
      svg("line.grid", { x1: x(0), x2: width - MARGIN.right, y1: y(value), y2: y(value) }),
      svg("text.axis.end", { x: x(0) - 7, y: y(value) + 4 }, String(value)),
    ]),
    timeLabels(series.time, x),
    svg("polygon.interval", { points: [...series.high.map(point), ...series.low.map(point).reverse()].join(" ") }),
    ["target", "lower", "upper"].map((key) =>
      svg("path", { class: key === "target" ? key : "limit", d: levels(series[key], x, y, width - MARGIN.right) })),
    svg("polyline.estimate", { points: series.value.map(point).join(" ") }),
    svg("g", series.reading.map((value, row) =>
      value !== null && dot(isOut(value, limitsAt(row)) ? "reading.out" : "reading", value, row, 2.2))),
    svg("g", series.value.map((value, row) => isOut(value, limitsAt(row)) && dot("out", value, row, 1.8))),
    svg("g", series.status.map((status, row) =>
      status in STATUS_TONES && svg("rect.doubtful", { x: x(row) - 1, y: floor - 4, width: 2, height: 4 }))),
    dot("newest", series.value[last], last, 3.2),
    at !== null && svg("line.cursor", { x1: x(at), x2: x(at), y1: MARGIN.top, y2: floor }),
  ];
}

/** Steps, since each product may have its own target and limits. */
function levels(values, x, y, right) {
  const starts = values.map((_, row) => row).filter((row) => row === 0 || values[row] !== values[row - 1]);
  return starts.map((row, number) => {
    const end = number + 1 < starts.length ? x(starts[number + 1]) : right;
    return values[row] === null ? "" : `M${x(row)},${y(values[row])}H${end}`;
  }).join("");
}

function timeLabels(times, x) {
  const last = times.length - 1;
  const text = (row) => (day(times[0]) === day(times[last]) ? "" : `${day(times[row])} `) + clock(times[row]);
  const label = (row, anchor) => svg(`text.axis.${anchor}`, { x: x(row), y: HEIGHT - 5 }, text(row));
  return svg("g", label(0, "start"), x(last) - x(0) > 220 && label(last, "end"));
}

function ticks(least, most) {
  const rough = (most - least) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((size) => size * power >= rough);
  const first = Math.ceil(least / step);
  return Array.from({ length: Math.floor(most / step) - first + 1 }, (_, number) =>
    Number(((first + number) * step).toPrecision(12)));
}

function scale(from, to, start, end) {
  const slope = (end - start) / (to - from);
  return Object.assign((value) => start + (value - from) * slope, { back: (place) => from + (place - start) / slope });
}

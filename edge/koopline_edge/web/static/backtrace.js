// Draws a finding from quality index to stage to signal. A link is as thick as its share of the deviation.

import { svg } from "./dom.js";
import { amount, percent, withUnit } from "./format.js";

const WIDTH = 440;
const ROW = 46;
const BOX = 38;
const THICKEST = 16;
const SMALLEST_SHARE = 0.03;
const LETTER = 7.4;
// Where each column's boxes start, and their width.
const COLUMNS = [[1, 100], [126, 100], [251, 188]];

export function backtrace(line, indices, { origin, stages, suspects }) {
  const named = suspects.filter(({ share }, place) => place === 0 || share >= SMALLEST_SHARE);
  if (!named.length) return null;
  const passed = [...new Set(named.map(({ stage }) => stage))];
  const signals = passed.flatMap((stage) => named.filter((suspect) => suspect.stage === stage));
  const signalY = (suspect) => ROW * (signals.indexOf(suspect) + 0.5);
  const stageY = (stage) => middle(signals.filter((suspect) => suspect.stage === stage).map(signalY));
  const rootY = middle(passed.map(stageY));
  const root = indices.length
    ? [indices[0], indices.length > 1 ? `and ${indices.length - 1} more` : "quality index"]
    : ["Signals", "odd pattern"];
  const label = `Traced to ${named[0].signal} at ${named[0].stage}`;
  return svg("svg.backtrace", { viewBox: `0 0 ${WIDTH} ${ROW * signals.length}`, role: "img", "aria-label": label },
    passed.map((stage) => link(0, rootY, stageY(stage), stages[stage] ?? 0, stage === origin)),
    signals.map((each) => link(1, stageY(each.stage), signalY(each), each.share, each === named[0])),
    box(0, rootY, ...root),
    passed.map((stage) =>
      box(1, stageY(stage), stage, `${stage === origin ? "origin, " : ""}${percent(stages[stage] ?? 0)}`, stage === origin)),
    signals.map((each) => box(2, signalY(each), [each.signal, ...each.group].join(" or "),
      evidence(each, line.signals[each.signal].unit), each === named[0], percent(each.share))),
  );
}

const middle = (places) => (Math.min(...places) + Math.max(...places)) / 2;

function evidence({ value, usual }, unit) {
  const rounded = (number) => (typeof number === "number" ? Number(number.toPrecision(4)) : number);
  return `${withUnit(amount(rounded(value)), unit)}, usually ${amount(rounded(usual))}`;
}

function link(column, fromY, toY, share, leading) {
  const [from, to] = [COLUMNS[column][0] + COLUMNS[column][1], COLUMNS[column + 1][0]];
  const half = (from + to) / 2;
  const d = `M${from},${fromY}C${half},${fromY} ${half},${toY} ${to},${toY}`;
  return svg("path", { class: leading && "leading", d, "stroke-width": Math.max(1, THICKEST * share) });
}

function box(column, y, title, detail, leading = false, share = "") {
  const [x, width] = COLUMNS[column];
  const fitted = (text, room) => (text.length * LETTER > room ? `${text.slice(0, room / LETTER - 1)}…` : text);
  return svg("g", { class: leading && "leading" },
    svg("title", `${title}: ${detail}`),
    svg("rect", { x, y: y - BOX / 2, width, height: BOX, rx: 6 }),
    svg("text.title", { x: x + 8, y: y - 3 }, fitted(title, width - (share ? 48 : 12))),
    svg("text.detail.end", { x: x + width - 7, y: y - 3 }, share),
    svg("text.detail", { x: x + 8, y: y + 12 }, fitted(detail, width * 1.14)),
  );
}

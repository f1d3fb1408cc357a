// The line as its stages. Each shows its state, and its latest estimates against their limits.

import { chip, html, partLink, show, svg } from "./dom.js";
import { capital, count, duration, isOut, moment, NOTHING, quality, spanOf, STATUS_TONES } from "./format.js";

const INDICES_SHOWN = 3;
// With these, the figures are not those of the present part.
const OUTDATED = new Map([["none", "Part given up"], ["late", "Late"], ["stale", "No recent part"]]);

export function drawStages(app) {
  show("stages", app.line.stages.map((stage) => stageCard(app, stage)));
}

function stageCard(app, stage) {
  const last = app.live.stages[stage.name];
  const [state, tone] = stateOf(app.live, stage.name, last);
  const chosen = app.stage === stage.name;
  const choose = () => {
    Object.assign(app, { stage: chosen ? null : stage.name, page: 0 });
    app.refresh();
  };
  const outFirst = (name) => (last && isOut(last.quality[name].value, last.quality[name]) ? 0 : 1);
  const worst = [...stage.quality].sort((a, b) => outFirst(a) - outFirst(b)).slice(0, INDICES_SHOWN);
  const more = stage.quality.length - worst.length;
  return html("li.stage", { class: `${tone ?? ""} ${chosen ? "chosen" : ""}` },
    html("div.heading",
      html("button.name", { onclick: choose, "aria-pressed": String(chosen), title: "Chart this stage" }, stage.name),
      chip(state, tone)),
    html("div.indices", { class: OUTDATED.has(last?.status) && "outdated" },
      stage.quality.filter((name) => worst.includes(name))
        .map((name) => indexRow(name, app.line.quality[name], last?.quality[name])),
      more > 0 && html("span.muted.whole", `and ${more} more`),
      !stage.quality.length && html("span.muted.whole", "No quality index")),
    html("p.foot",
      html("span", last ? [partLink(last.part), whenItLeft(last)] : "No part has left"),
      html("span", `${count(app.live.status.tracking.waiting[stage.name])} on the way`)),
  );
}

function whenItLeft({ status, time, age }) {
  if (status === "late") return ` left at ${moment(time)}`;
  return age < 2 ? " just left" : ` left ${duration(age)} ago`;
}

function stateOf(live, stage, last) {
  const alarms = live.alarms.filter((alarm) => alarm.state === "active" && !alarm.shelved);
  const began = alarms.find((alarm) => alarm.origin === stage);
  const noticed = alarms.find((alarm) => alarm.stage === stage);
  if (began) return ["Alarm began here", began.priority];
  if (noticed) return ["In alarm", noticed.priority];
  if (!live.status.tracking.running) return ["Stopped"];
  if (!last) return ["Waiting"];
  return [last.status === "ok" ? "Normal" : OUTDATED.get(last.status) ?? capital(last.status), STATUS_TONES[last.status]];
}

function indexRow(name, index, estimate) {
  const out = estimate && isOut(estimate.value, estimate);
  return [
    html("span.label", { title: name }, name),
    estimate ? indicator(estimate, spanOf(index), out) : html("span"),
    html("span.value", { class: out && "trouble-text" },
      estimate ? quality(estimate.value, index) : NOTHING, html("small", index.unit ?? "")),
  ];
}

/** The acceptable range as a band, and the estimate as a pointer with its interval. */
function indicator({ value, low, high, lower, upper }, reach, out) {
  if (lower == null && upper == null) return html("span");
  const [from, to] = [lower ?? upper - reach, upper ?? lower + reach];
  const place = (amount) => Math.min(Math.max(15 + (70 * (amount - from)) / (to - from || 1), 1), 99);
  const stretch = (start, end) => ({ x: `${start}%`, width: `${end - start}%` });
  return svg("svg.indicator", { "aria-hidden": "true" },
    svg("rect.track", { ...stretch(0, 100), y: 8, height: 2 }),
    svg("rect.allowed", { ...stretch(lower == null ? 0 : 15, upper == null ? 100 : 85), y: 4, height: 10, rx: 2 }),
    svg("rect.interval", { ...stretch(place(low), place(high)), y: 4, height: 10 }),
    svg("line.pointer", { class: out && "out", x1: `${place(value)}%`, x2: `${place(value)}%`, y1: 0, y2: 18 }),
  );
}

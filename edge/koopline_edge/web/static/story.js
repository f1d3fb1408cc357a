// One part's story: what each stage saw and estimated, what was said about it, and what moved its quality.

import { describeChange } from "./alarms.js";
import { backtrace } from "./backtrace.js";
import { get } from "./client.js";
import { byId, chip, heading, html, note, partLink, show, svg, table } from "./dom.js";
import { amount, capital, isOut, moment, quality, signed, spanOf, STATUS_TONES, withUnit } from "./format.js";

const SIGNALS_SHOWN = 4;
const PATIENCE_SECONDS = 120;

let wanted = null;

export async function openStory(app, part) {
  wanted = byId("part-id").value = part;
  byId("part-form").onsubmit = (event) => {
    event.preventDefault();
    const asked = byId("part-id").value.trim();
    if (asked === wanted) openStory(app, asked);
    else location.hash = `part=${encodeURIComponent(asked)}`;
  };
  if (!app.live) return;
  if (!part) {
    const latest = Object.values(app.live.stages).findLast(Boolean);
    return show("story", note("Type or scan a part's id.", latest && [" The latest is ", partLink(latest.part), "."]));
  }
  show("story", note("Looking it up…"));
  const content = await get("part", { id: part }, PATIENCE_SECONDS)
    .then((story) => tell(app.line, story), (error) => html("p.caution", error.message));
  if (part === wanted) show("story", content);
}

function tell(whole, story) {
  const indices = Object.entries(whole.quality).map(([name, index]) => [name, { ...index, ...story.limits[name] }]);
  const line = { ...whole, quality: Object.fromEntries(indices) };
  return [
    html("div.tiles", story.stages.map((stage) => stageCard(line, stage))),
    html("section.card", heading("What moved it from a usual part"),
      story.untraced && note(story.untraced),
      html("div.traces", story.traces.map((trace) => traceCard(line, trace)))),
    html("section.card", heading("Alarms and advice that name it"),
      story.messages.length
        ? html("ul.log", story.messages.map((message) =>
          html("li", html("time", moment(message.payload.time)), html("span", describe(message)))))
        : note("None.")),
  ];
}

function stageCard(line, stage) {
  const state = { ok: "Normal", none: "Given up" }[stage.status] ?? capital(stage.status ?? "not passed");
  const isBad = Object.entries(stage.quality ?? {})
    .some(([name, { value, reading }]) => isOut(reading ?? value, line.quality[name]));
  const top = heading(stage.stage, html("span.muted", stage.time && `${moment(stage.time)} `,
    isBad && stage.status === "ok" ? chip("Out of limits", "high") : chip(state, STATUS_TONES[stage.status])));
  if (!stage.signals) return html("section.card", top, note(stage.reason ? `${capital(stage.reason)}.` : "No record."));
  const figure = (value, index) => html("span", { class: isOut(value, index) && "trouble-text" }, quality(value, index));
  const indices = Object.entries(stage.quality).map(([name, { value, low, high, reading }]) => {
    const index = line.quality[name];
    return [[name, html("small", index.unit ?? "")],
      [html("strong", figure(value, index)), ` ± ${quality((high - low) / 2, index)}`], figure(reading, index)];
  });
  const signals = Object.entries(stage.signals).map(([name, value]) => [
    [name, html("small", line.signals[name].unit ?? "")],
    value === null ? chip("Missing", "medium") : amount(value),
    html("span.muted", amount(line.signals[name].usual)),
  ]);
  return html("section.card", top,
    indices.length > 0 && table(["Quality index", "#Estimate", "#Reading"], indices),
    signals.length > 0 && table(["Signal", "#Value", "#Usual"], signals));
}

function traceCard(line, trace) {
  const index = line.quality[trace.index];
  const span = spanOf(index);
  const ranked = Object.entries(trace.signals).map(([name, { began }]) => [name, began])
    .sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
  const others = ranked.slice(SIGNALS_SHOWN).reduce((sum, [, share]) => sum + share, 0);
  const rests = [["Other signals", others], ["Gauge correction", trace.correction], ["Unexplained", trace.unexplained]];
  const shares = [...ranked.slice(0, SIGNALS_SHOWN), ...rests].filter(([, share]) => share);
  const reach = Math.max(span / 10, ...shares.map(([, share]) => Math.abs(share)));
  const bar = (share) => svg("svg.bars", { "aria-hidden": "true" },
    svg("rect.ours", { x: `${50 + (50 * Math.min(share, 0)) / reach}%`, width: `${(50 * Math.abs(share)) / reach}%`, y: 3, height: 10 }),
    svg("line.grid", { x1: "50%", x2: "50%", y1: 0, y2: 16 }));
  const isBad = isOut(trace.usual + trace.deviation, index);
  return html("article", { class: isBad && "high" },
    html("div.heading", html("strong", trace.index),
      html("span.muted", `${withUnit(signed(trace.deviation, span), index.unit)} from a usual ${quality(trace.usual, index)}`)),
    table(["Began at", "", "#Effect"], shares.map(([name, share]) => [name, bar(share), signed(share, span)])),
    isBad && backtrace(line, [trace.index], trace.finding),
  );
}

function describe({ topic, payload }) {
  if (topic === "alarm") return describeChange(payload);
  if (topic === "outcome") return `The advice for ${payload.stage} was ${payload.followed ? "" : "not "}followed.`;
  const moves = Object.entries(payload.setpoints).map(([name, move]) => `${name} ${amount(move.from)} → ${amount(move.to)}`);
  return `Advised at ${payload.stage}: ${moves.join(", ")}.`;
}

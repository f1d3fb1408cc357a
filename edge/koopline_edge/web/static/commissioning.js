// For whoever connects a line: each tag's value, age and quality, the connections, and why parts are waiting.

import { chip, heading, html, note, partLink, show, table } from "./dom.js";
import { amount, capital, count, duration, withUnit } from "./format.js";

const TAGS_SHOWN = 300;
const TONES = { bad: "medium", "never seen": "medium", "source down": "high" };
const OUTLETS = { opcua_server: "OPC UA server", sparkplug: "Sparkplug edge node" };

let filter = "";

export function drawCommissioning(app) {
  drawConnections(app.live.status);
  if (!app.tags) return;
  drawTags(app);
  drawWaiting(app.tags.waiting, app.live.status.tracking);
}

function drawTags(app) {
  const { line, tags: { tags } } = app;
  const stageOf = new Map(line.stages.flatMap((stage) =>
    [...stage.signals, ...stage.quality].map((name) => [name, stage.name])));
  const found = tags
    .filter(({ tag, quality }) => `${tag} ${stageOf.get(tag) ?? ""} ${quality}`.toLowerCase().includes(filter))
    .sort((a, b) => (a.quality === "good") - (b.quality === "good"));
  const oninput = ({ target }) => {
    filter = target.value.trim().toLowerCase();
    drawTags(app);
  };
  const rows = found.slice(0, TAGS_SHOWN).map(({ tag, value, time, age, quality }) => [
    tag,
    html("span.muted", stageOf.get(tag)),
    withUnit(amount(value), (line.signals[tag] ?? line.quality[tag])?.unit),
    html("span", { title: time && `Stamped ${time} by its source` }, duration(age)),
    quality === "good" ? html("span.muted", "Good") : chip(capital(quality), TONES[quality]),
  ]);
  const good = tags.filter(({ quality }) => quality === "good").length;
  show("tags",
    heading("Tags", html("span.row", html("span.muted", `${count(good)} of ${count(tags.length)} good`),
      html("input", { type: "search", placeholder: "Filter", "aria-label": "Filter tags", oninput }))),
    table(["Tag", "Stage", "#Value", "#Age", "Quality"], rows),
    found.length > TAGS_SHOWN && note(`${count(found.length - TAGS_SHOWN)} more. Narrow the filter to see them.`),
  );
}

function drawConnections({ broker, sources, services, store, inputs, model, provider }) {
  const entry = (name, problem, ...details) => html("li",
    html("div.heading", html("strong", name), problem ? chip("Down", "high") : chip("Good")),
    [problem, ...details].filter(Boolean).map((text) => note(text)));
  show("connections",
    heading("Connections", html("span.muted", `Model ${model} on ${provider}`)),
    html("ul.entries",
      entry("MQTT broker", broker.problem, `${count(inputs.messages)} messages in, ${count(inputs.malformed)} malformed`),
      Object.values(sources).map((source) => entry(source.source, !source.up && (source.problem ?? "Not connected"),
        `${count(source.values)} values, ${count(source.gaps)} gaps`,
        ...Object.entries(source.tag_problems).map(([tag, problem]) => `${tag}: ${problem}`))),
      Object.entries(services).filter(([name]) => name in OUTLETS)
        .map(([name, service]) => entry(OUTLETS[name], service.problem, service.url)),
      entry("State folder", store.failure, `${count(store.unsent_bytes)} bytes wait for the broker`)),
  );
}

function drawWaiting(waiting, tracking) {
  const tallies = [
    ...Object.entries(tracking.given_up).map(([reason, number]) => [`Given up: ${reason}`, number]),
    ["Readings that wait for their part", tracking.readings_awaiting_a_part],
    ...Object.entries(tracking.counts),
  ].filter(([, number]) => number);
  show("waiting",
    heading("Waiting parts", html("span.muted", `${count(tracking.in_flight)} in flight`)),
    waiting.length === 0 && note("No part is waiting."),
    html("ul.entries", waiting.map(({ part, stage, age, reason }) => html("li",
      html("div.heading", html("span", partLink(part), ` at ${stage}`), html("span.muted", duration(age))),
      note(reason)))),
    tallies.length > 0 && table(["So far", "#Count"], tallies.map(([what, number]) => [capital(what), count(number)])),
  );
}

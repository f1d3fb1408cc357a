// How far recent estimates were from their readings, beside how far the gauge alone would have been.

import { chartedIndices } from "./charts.js";
import { heading, html, note, show, svg, table } from "./dom.js";
import { count, fixed, NOTHING, percent, withUnit } from "./format.js";

export function drawAccuracy(app) {
  const rows = chartedIndices(app).map((name) => {
    const score = app.live.status.estimates.quality[name];
    const figure = (error) => withUnit(fixed(error, 10 * score.error), app.line.quality[name].unit);
    return [name, html("strong", figure(score.error)), figure(score.gauge_only_error), bars(score),
      percent(score.coverage), count(score.readings)];
  });
  show("accuracy",
    heading("Live accuracy", html("span.muted", "RMS error over the latest readings")),
    rows.length
      ? table(["Quality index", "#Koopline", "#Gauge only", "", "#In interval", "#Readings"], rows)
      : note("There is no quality index here."),
  );
}

function bars({ error, gauge_only_error: baseline }) {
  if (error === null || !baseline) return NOTHING;
  const bar = (kind, size, y) =>
    svg(`rect.${kind}`, { y, height: 6, rx: 1.5, width: `${(100 * size) / Math.max(error, baseline)}%` });
  return svg("svg.bars", { "aria-hidden": "true" }, bar("ours", error, 1), bar("baseline", baseline, 9));
}

// The suggestions that stand, with what they should gain, or the reason why there are none.

import { heading, html, note, partLink, show, table } from "./dom.js";
import { amount, count, duration, NOTHING, percent, presentIndex, quality, withUnit } from "./format.js";

const FOR_PARTS_SHOWN = 1;
const INDICES_SHOWN = 6;

export function drawAdvice(app) {
  const { advice, time } = app.live.status;
  const standing = advice.suggestions.filter(({ expires }) => expires > time);
  const forParts = app.live.part_suggestions.slice(0, FOR_PARTS_SHOWN);
  const total = (what) => (advice.counts[`line_${what}`] ?? 0) + (advice.counts[`part_${what}`] ?? 0);
  const tally = `${count(total("followed"))} of ${count(total("sent"))} followed`;
  show("advice",
    heading("Advice", total("sent") > 0 && html("span.muted", tally)),
    html("div",
      standing.length ? suggestion(app, standing) : note(advice.silence ?? "The last suggestion has expired."),
      forParts.map((each) => suggestion(app, [each]))),
    Object.keys(advice.controls).length > 0 && html("details", html("summary", "What is known of each control"),
      html("ul.log", Object.entries(advice.controls).map(([name, text]) =>
        html("li", html("strong", name), html("span", text))))),
  );
}

/** One plan goes out as a message for each stage. The earliest stage's covers every index that it affects. */
function suggestion(app, messages) {
  const { part, expires } = messages[0];
  const left = (Date.parse(expires) - Date.parse(app.live.status.time)) / 1000;
  const expected = Object.entries(Object.assign({}, ...messages.map((message) => message.expected)))
    .map(([name, figures]) => ({ name, ...figures, index: presentIndex(app, name) }));
  const size = ({ mean, sd }) => Math.hypot(mean[1] - mean[0], sd[1] - sd[0]) / (sd[0] || 1);
  const largest = [...expected].sort((a, b) => size(b) - size(a)).slice(0, INDICES_SHOWN);
  return html("article.suggestion",
    html("div.heading",
      html("strong", part === null ? "For the line" : ["For ", partLink(part), " alone"]),
      html("span.muted", `expires in ${duration(left)}`)),
    html("ul.moves", messages.flatMap(({ stage, setpoints }) => Object.entries(setpoints).map(([name, move]) =>
      html("li", html("span", name, html("span.muted", ` at ${stage}`)),
        html("span", `${amount(move.from)} → `, html("strong", withUnit(amount(move.to), app.line.signals[name].unit))))))),
    table(["Expected", "#Now", "#As advised", "#Gain"], expected.filter((each) => largest.includes(each)).map((each) => {
      const figure = (when) => `${quality(each.mean[when], each.index)} ± ${quality(each.sd[when], each.index)}`;
      return [each.name, figure(0), figure(1), gain(each)];
    })),
  );
}

/** The change in the typical miss of the target, or in the mean where there is only a better direction. */
function gain({ mean, sd, index: { target, lower, upper, goal } }) {
  const aim = target ?? (goal || lower === null || upper === null ? null : (lower + upper) / 2);
  if (aim === null) {
    const change = (mean[1] - mean[0]) * { min: -1, max: 1 }[goal];
    return Math.abs(change) > 0.05 * sd[0] ? (change > 0 ? "better" : "worse") : NOTHING;
  }
  const [before, after] = [0, 1].map((when) => Math.hypot(mean[when] - aim, sd[when]));
  const share = 1 - after / before;
  return Math.abs(share) >= 0.005 ? `${percent(Math.abs(share))} ${share > 0 ? "closer" : "further"}` : NOTHING;
}

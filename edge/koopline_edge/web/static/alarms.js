// The alarms, most urgent first, each with its backtrace and what an operator may do about it.

import { backtrace } from "./backtrace.js";
import { chip, heading, html, note, partLink, show } from "./dom.js";
import { capital, duration, moment } from "./format.js";

const SHELVE_SECONDS = [900, 3600, 8 * 3600];
const CLEARED_SHOWN = 3;
const CHANGES_SHOWN = 12;

export const needsAttention = (alarm) => alarm.state === "active" && !alarm.acknowledged && !alarm.shelved;

export function drawAlarms(app) {
  const { alarms, alarm_changes: changes, status } = app.live;
  const [active, cleared] = ["active", "cleared"].map((state) => alarms.filter((alarm) => alarm.state === state));
  const quiet = status.alarms.silenced ? "The line is stopped, so alarms are silenced." : "No alarm is active.";
  const more = cleared.length - CLEARED_SHOWN;
  show("alarms",
    heading("Alarms", active.length > 0 && html("span.muted", `${active.length} active`)),
    html("div",
      active.length === 0 && note(quiet),
      [...active, ...cleared.slice(0, CLEARED_SHOWN)].map((alarm) => alarmCard(app, alarm)),
      more > 0 && note(`${more} more cleared before anyone saw them.`)),
    changes.length > 0 && html("details", html("summary", "Recent changes"),
      html("ul.log", changes.slice(0, CHANGES_SHOWN).map((change) =>
        html("li", html("time", moment(change.time)), html("span", describeChange(change)))))),
  );
}

export const describeChange = ({ kind, change, by, text }) =>
  `${capital(kind)} alarm ${change}${by ? ` (${by})` : ""}${["raised", "updated"].includes(change) ? `: ${text}` : ""}`;

function alarmCard(app, alarm) {
  const isLoud = alarm.state === "active" && !alarm.shelved;
  const tone = isLoud ? alarm.priority : null;
  return html("article.alarm", { "data-key": alarm.alarm, class: `${tone ?? ""} ${needsAttention(alarm) ? "new" : ""}` },
    html("div.heading",
      html("span", chip(capital(alarm.priority), tone), html("strong", ` ${capital(alarm.kind)}`), standing(alarm)),
      html("span.muted", alarm.part && [partLink(alarm.part), " · "], moment(alarm.since))),
    html("p", alarm.text),
    isLoud && backtrace(app.line, alarm.quality, alarm),
    html("div.row", buttons(app, alarm)),
  );
}

function standing(alarm) {
  if (alarm.state === "cleared") return " · cleared";
  if (alarm.shelved) return ` · shelved until ${moment(alarm.shelved_until)}`;
  return alarm.acknowledged && " · acknowledged";
}

function buttons(app, alarm) {
  const disabled = app.stale || Boolean(app.session?.user && !app.session.may_act);
  const button = (selector, label, action, more) => {
    const onclick = () => app.act(action, { alarm: alarm.alarm, ...more });
    return html(selector, { "data-key": label, disabled, onclick }, label);
  };
  if (alarm.state === "cleared") return button("button", "Acknowledge", "acknowledge");
  if (alarm.shelved) return button("button", "Unshelve", "unshelve");
  const spans = new Set(SHELVE_SECONDS.map((seconds) => Math.min(seconds, app.line.longest_shelve)));
  return [
    !alarm.acknowledged && button("button.primary", "Acknowledge", "acknowledge"),
    html("span.group", { role: "group", "aria-label": "Shelve for" }, html("span.muted", "Shelve"),
      [...spans].map((seconds) => button("button", duration(seconds), "shelve", { seconds }))),
  ];
}

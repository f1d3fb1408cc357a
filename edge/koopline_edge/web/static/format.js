// Numbers and times as people read them.

export const NOTHING = "–";

/** With as many decimals as give `span` three figures. */
export function fixed(value, span) {
  if (value == null) return NOTHING;
  const decimals = 2 - Math.floor(Math.log10(Math.abs(span) || 1));
  return value.toFixed(Math.min(Math.max(decimals, 0), 12)).replace(/^-(?=[0.]*$)/, "");
}

export const signed = (value, span) => fixed(value, span).replace(/^(?=.*[1-9])(?=\d)/, "+");

/** The span on which a quality index is judged. */
export const spanOf = ({ lower, upper, spread }) =>
  Math.min(lower != null && upper != null ? upper - lower : Infinity, 10 * spread || 1);

export const quality = (value, index) => fixed(value, spanOf(index));

/** A signal's value, which may be a name. Counters keep all their digits. */
export function amount(value) {
  if (typeof value !== "number") return value ?? NOTHING;
  return String(Math.abs(value) >= 1e4 ? Math.round(value * 10) / 10 : Number(value.toPrecision(5)));
}

export const withUnit = (text, unit) => (unit && text !== NOTHING ? `${text} ${unit}` : text);

export const percent = (share) => (share == null ? NOTHING : `${Math.round(share * 100)}%`);

export const count = (number) => number.toLocaleString("en");

export const clock = (time) => new Date(time).toLocaleTimeString("en-GB");

export const day = (time) => new Date(time).toLocaleDateString("en-GB", { day: "numeric", month: "short" });

export const moment = (time) => (day(time) === day(Date.now()) ? clock(time) : `${day(time)}, ${clock(time)}`);

export function duration(seconds) {
  if (seconds == null) return NOTHING;
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= size) ?? [1, "s"];
  return `${Math.floor(Math.max(seconds, 0) / size)} ${unit}`;
}

export const capital = (text) => text[0].toUpperCase() + text.slice(1);

export const isOut = (value, { lower, upper }) =>
  value != null && ((lower != null && value < lower) || (upper != null && value > upper));

/** A quality index with the target and limits of the latest part, since each product may have its own. */
export function presentIndex({ line, live }, name) {
  const stage = line.stages.find((each) => each.quality.includes(name));
  const { target, lower, upper } = live.stages[stage.name]?.quality[name] ?? line.quality[name];
  return { ...line.quality[name], target, lower, upper };
}

/** Only trouble has a tone. */
export const STATUS_TONES = { degraded: "medium", unfamiliar: "medium", none: "medium", late: "medium" };

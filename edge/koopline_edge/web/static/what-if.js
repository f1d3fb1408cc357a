// Lets a person try another setting of one control. Nothing is sent to the line.

import { get } from "./client.js";
import { heading, html, note, show, table } from "./dom.js";
import { amount, isOut, presentIndex, quality, signed, spanOf, withUnit } from "./format.js";

const ASK_AGAIN_MS = 3000;
const STEPS = 100;
const INDICES_SHOWN = 8;

// A null value stands for the present setting. `origin` is where the slider began.
const trial = { control: "", value: null, origin: null, answer: null, error: null, busy: false, askedAt: 0 };

export function drawWhatIf(app) {
  const controls = Object.keys(app.line.what_if);
  if (!controls.includes(trial.control)) trial.control = "";
  if (trial.control && !trial.busy && !app.stale && performance.now() - trial.askedAt > ASK_AGAIN_MS) ask(app);
  const choose = ({ target }) => {
    Object.assign(trial, { control: target.value, value: null, origin: null, answer: null, error: null });
    ask(app);
    drawWhatIf(app);
  };
  show("what-if",
    heading("What if", controls.length > 0 && html("select", { onchange: choose, "aria-label": "Control" },
      html("option", { value: "" }, "Choose a control"), controls.map((name) => html("option", { value: name }, name)))),
    !trial.control && note(controls.length
      ? "See what another setting would do to quality. Nothing is sent to the line."
      : "The history shows the effect of no control."),
    trial.control && trial.answer ? result(app) : null,
    trial.control && trial.error ? note(trial.error) : null,
  );
}

/** One question at a time. If the slider has moved meanwhile, its latest place is asked next. */
async function ask(app) {
  if (trial.busy || !trial.control) return;
  const { control, value } = trial;
  Object.assign(trial, { busy: true, askedAt: performance.now() });
  const outcome = await get("what-if", { control, ...(value !== null && { value }) }, 30)
    .then((answer) => ({ answer, error: null }), (error) => ({ answer: null, error: error.message }));
  trial.busy = false;
  if (control === trial.control) Object.assign(trial, outcome, { origin: trial.origin ?? outcome.answer?.from });
  if (control !== trial.control || value !== trial.value) ask(app);
  drawWhatIf(app);
}

function result(app) {
  const { answer, control } = trial;
  const signal = app.line.signals[control];
  const [least, most] = app.line.what_if[control];
  const step = signal.resolution ?? 10 ** Math.floor(Math.log10((most - least) / STEPS));
  const onGrid = (value, round) => Number((round(value / step) * step).toPrecision(12));
  const min = onGrid(Math.min(signal.min ?? least, trial.origin), Math.floor);
  const max = onGrid(Math.max(signal.max ?? most, trial.origin), Math.ceil);
  const oninput = ({ target }) => {
    trial.value = target.valueAsNumber;
    ask(app);
  };
  const slider = { type: "range", min, max, step, value: trial.value ?? answer.from, "aria-label": `Setting of ${control}`, oninput };
  const size = ([name, { now, then }]) => Math.abs((then - now) / app.line.quality[name].spread);
  const all = Object.entries(answer.quality);
  const largest = [...all].sort((a, b) => size(b) - size(a)).slice(0, INDICES_SHOWN);
  return html("div", { "data-key": control },
    html("div.row.slider", html("input", slider),
      html("span", `${amount(onGrid(answer.from, Math.round))} → `,
        html("strong", withUnit(amount(onGrid(answer.to, Math.round)), signal.unit)))),
    table(["Mean of", "#Now", "#Then", "#Change"], all.filter((each) => largest.includes(each)).map((each) => {
      const [name, { now, then, doubt }] = each;
      const index = presentIndex(app, name);
      return [name, quality(now, index),
        html("span", { class: isOut(then, index) && "trouble-text" }, quality(then, index)),
        `${signed(then - now, spanOf(index))} ± ${quality(doubt, index)}`];
    })),
    !answer.covered && html("p.caution", "The history does not cover this setting, so these figures are a guess."),
  );
}

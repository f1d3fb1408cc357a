// Asks the daemon once a second for what the open view needs, and draws it. Without answers the page says so.

import { drawAccuracy } from "./accuracy.js";
import { drawAdvice } from "./advice.js";
import { drawAlarms, needsAttention } from "./alarms.js";
import { chartedIndices, drawCharts } from "./charts.js";
import { get, post } from "./client.js";
import { drawCommissioning } from "./commissioning.js";
import { byId, chip, html, show } from "./dom.js";
import { clock, duration } from "./format.js";
import { accountButton, askToLogIn, isLockedOut, readSession, takeTokenFromAddress } from "./login.js";
import { drawStages } from "./stages.js";
import { openStory } from "./story.js";
import { drawWhatIf } from "./what-if.js";

const POLL_MS = 1000;
const STALE_MS = 3000;
const NOTICE_MS = 8000;
const VIEWS = ["line", "part", "commissioning"];

const app = {
  view: "line",
  // The API's latest answers.
  session: null, run: null, line: null, live: null, series: {}, tags: null, panel: {},
  // The stage whose charts are shown, or null for all, and the page of those charts.
  stage: null, page: 0,
  stale: false,
  draw, refresh, act, navigate,
};
let heardAt = performance.now();
let notice = null;
let asked = 0;
let answered = 0;

async function refresh() {
  const number = ++asked;
  try {
    app.session ??= await readSession();
    if (isLockedOut(app.session)) {
      draw();
      return askToLogIn(app);
    }
    const news = await fetchNews();
    if (number < answered) return;
    Object.assign(app, news);
    [answered, heardAt] = [number, performance.now()];
  } catch (error) {
    if (error.status === 401) app.session = null;
    else if (error.status) notice = { text: error.message, at: performance.now() };
  }
  draw();
}

async function fetchNews() {
  const live = await get("live");
  const run = `${live.status.since} ${live.status.model}`;
  const news = { live, run };
  if (run !== app.run) [app.line, app.panel] = await Promise.all([get("line"), get("panel")]);
  else if (Object.keys(app.panel).length) news.panel = await get("panel");
  const indices = app.view === "line" ? chartedIndices(app) : [];
  if (indices.length) news.series = await get("series", indices.map((name) => ["index", name]));
  if (app.view === "commissioning") news.tags = await get("tags");
  return news;
}

async function act(action, body) {
  if (!app.session?.user) return app.session && askToLogIn(app);
  try {
    await post(action, body);
    notice = null;
  } catch (error) {
    notice = { text: error.message, at: performance.now() };
  }
  await refresh();
}

function draw() {
  const silence = performance.now() - heardAt;
  app.stale = silence > STALE_MS && !(app.session && isLockedOut(app.session));
  document.body.classList.toggle("stale", app.stale);
  document.body.classList.toggle("locked", Boolean(app.session && isLockedOut(app.session)));
  drawBanners(silence);
  if (!app.live) return;
  drawHeader();
  drawPanel();
  for (const view of VIEWS) byId(view).hidden = view !== app.view;
  if (app.view === "commissioning") drawCommissioning(app);
  if (app.view !== "line") return;
  for (const part of [drawStages, drawAlarms, drawAdvice, drawAccuracy, drawWhatIf, drawCharts]) part(app);
}

function drawBanners(silence) {
  const since = app.live ? ` What you see is from ${clock(app.live.status.time)} and is not live.` : "";
  const problems = app.stale ? [] : (app.live?.problems ?? []);
  show("banners",
    app.stale && html("p.banner.high", `No answer from Koopline for ${duration(silence / 1000)}.${since}`),
    problems.length > 0 && html("p.banner", problems.join(" ")),
    notice && performance.now() - notice.at < NOTICE_MS && html("p.banner", notice.text),
  );
}

function drawHeader() {
  const unseen = app.live.alarms.filter(needsAttention);
  const label = `${unseen.length} new alarm${unseen.length > 1 ? "s" : ""}`;
  document.title = `${app.stale ? "Not live · " : unseen.length ? `(${unseen.length}) ` : ""}${app.line.name} · Koopline`;
  show("line-name", app.line.name);
  show("standing",
    unseen.length > 0 && html("a", { href: "#line" }, chip(label, unseen[0].priority)),
    html("span.pulse", app.stale ? "Not live" : `Live ${clock(app.live.status.time)}`),
    app.session && accountButton(app),
  );
}

function drawPanel() {
  show("panel", Object.entries(app.panel).map(([name, { label, on }]) => {
    const disabled = app.stale;
    if (on === null) return html("button", { disabled, onclick: () => act("panel", { name }) }, label);
    const onclick = () => act("panel", { name, on: !on });
    return html("button.switch", { role: "switch", "aria-checked": String(on), disabled, onclick }, label);
  }));
}

function navigate() {
  if (takeTokenFromAddress()) app.session = null;
  const place = new URLSearchParams(location.hash.slice(1));
  app.view = VIEWS.find((view) => place.has(view)) ?? "line";
  for (const link of document.querySelectorAll("nav a")) {
    link.setAttribute("aria-current", link.hash === `#${app.view}` ? "page" : "false");
  }
  return refresh().then(() => app.view === "part" && openStory(app, place.get("part")));
}

async function poll() {
  await refresh();
  setTimeout(poll, POLL_MS);
}

addEventListener("hashchange", navigate);
addEventListener("resize", draw);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
// A request that hangs must not hold back the warning.
setInterval(() => performance.now() - heardAt > STALE_MS && !document.hidden && draw(), POLL_MS / 2);
navigate().then(() => setTimeout(poll, POLL_MS));

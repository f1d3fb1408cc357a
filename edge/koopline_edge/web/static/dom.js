// Builds and updates elements. Text only ever becomes a text node, so nothing from the plant is read as markup.

const HANDLERS = ["onclick", "onchange", "oninput", "onpointermove", "onpointerleave"];

function fill(element, classes, content) {
  const isAttributes = content[0]?.constructor === Object;
  const { class: more, ...attributes } = isAttributes ? content.shift() : {};
  if (classes.length || more) element.setAttribute("class", [...classes, more || ""].join(" ").trim());
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(content));
  return element;
}

const present = (content) => content.flat(Infinity).filter((child) => child !== false && child != null);

/** As in html("p.note", {title: "…"}, "text", children). False and null children are left out. */
export function html(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), classes, content);
}

export function svg(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, content);
}

export const byId = (id) => document.getElementById(id);

/** Changes only what differs, so that a press, the focus or an open list survives each second's update. */
export function show(id, ...content) {
  updateChildren(byId(id), html("div", null, content));
}

function updateChildren(old, wanted) {
  const children = [...wanted.childNodes];
  children.forEach((child, place) => {
    const standing = old.childNodes[place];
    if (!standing) old.append(child);
    else if (standing.nodeName !== child.nodeName || standing.dataset?.key !== child.dataset?.key) {
      standing.replaceWith(child);
    } else update(standing, child);
  });
  while (old.childNodes.length > children.length) old.lastChild.remove();
}

function update(old, wanted) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== wanted.data) old.data = wanted.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !wanted.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = wanted[name];
  updateChildren(old, wanted);
}

export const heading = (title, ...aside) => html("div.heading", html("h2", title), aside);

export const note = (...text) => html("p.muted", null, text);

/** A column whose title starts with # holds numbers. */
export function table(titles, rows) {
  const kind = (column) => ({ class: titles[column].startsWith("#") && "number" });
  return html("div.scroll", html("table",
    html("thead", html("tr", titles.map((title, column) => html("th", kind(column), title.replace(/^#/, ""))))),
    html("tbody", rows.map((row) => html("tr", row.map((cell, column) => html("td", kind(column), cell))))),
  ));
}

/** `tone` is high, medium or low for trouble, and absent otherwise. */
export const chip = (text, tone) => html("span.chip", { class: tone }, text);

export const partLink = (part) => html("a", { href: `#part=${encodeURIComponent(part)}` }, part);

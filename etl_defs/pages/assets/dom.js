// Making elements and spelling numbers. Text only ever becomes a text node, never markup.

const $ = (selector) => document.querySelector(selector);

/** The elements that have `data-<name>`, by its value. */
function byData(name) {
  return new Map([...document.querySelectorAll(`[data-${name}]`)].map((each) => [each.dataset[name], each]));
}

/** `html("span.badge.warn", "text", child)`. Children that are null, false or 0 are left out. */
function html(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.flat().filter(Boolean));
  return element;
}

function svg(tag, attributes, ...children) {
  const element = document.createElementNS($("svg").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** A description list, without the terms that have no value. */
function facts(pairs) {
  const given = pairs.filter(([, value]) => value);
  return html("dl.facts", ...given.map(([term, value]) => [html("dt", term), html("dd", value)]));
}

const count = (number) => number.toLocaleString("en");
const shortCount = (number) =>
  number < 100_000 ? count(number) : number.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

function duration(milliseconds) {
  if (milliseconds < 1000) return `${Math.round(milliseconds)} ms`;
  return milliseconds < 120_000 ? `${(milliseconds / 1000).toFixed(1)} s` : `${(milliseconds / 60_000).toFixed(1)} min`;
}

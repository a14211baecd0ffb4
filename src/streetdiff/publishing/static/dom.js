// Elements are built from text nodes only, so no name or reply is ever read as markup.

export const $ = (selector, within = document) => within.querySelector(selector);
export const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];

const SVG_TAGS = new Set(["svg", "g", "image", "path"]);

export function make(tag, attributes = {}, ...children) {
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export const spaced = (name) => name.replaceAll("_", " ");
export const sameKey = (first, second) => String(first) === String(second);

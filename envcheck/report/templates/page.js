"use strict";
const one = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];
const [search, section, host, theme] = ["search", "section", "host", "theme"].map(one);
const boxes = all("#filters input[type=checkbox]");
const withText = (element) => ({ element, text: element.textContent.toLowerCase() });
const findings = all(".finding").map(withText);
const rows = all(".searched").map(withText);
const lines = all("[data-line]");
const folds = all("#findings details, #stacks details");
const openedBySearch = new Set();

// By the whole name, so that n1 is not n10, and "torch" is not every finding of the image pytorch:2.
function isCalled(name, word) {
  const last = name.split(/[/@]/).pop();
  return [name, last, last.split(".")[0]].includes(word);
}

// A finding shows its nodes as a range, so a node's name is looked for in the grid.
function term(word) {
  const named = lines.filter((line) => line.dataset.names.toLowerCase().split(" ").some((name) => isCalled(name, word)));
  return { word, lines: new Set(named.map((line) => line.dataset.line)) };
}

function filter() {
  const terms = search.value.toLowerCase().split(/\s+/).filter(Boolean).map(term);
  const outcomes = boxes.filter((box) => box.checked).map((box) => box.value);
  const inSection = (element) => !section.value || element.dataset.section === section.value;
  for (const { element, text } of findings) {
    const keys = element.dataset;
    const matches = (each) => text.includes(each.word) || keys.lines.split(" ").some((line) => each.lines.has(line));
    const onHost = !host.value || !keys.host || keys.host === host.value;
    element.hidden = !(outcomes.includes(keys.outcome) && inSection(element) && onHost && terms.every(matches));
  }
  for (const { element, text } of rows) {
    const line = element.closest(".target").dataset.of;
    element.hidden = !terms.every((each) => text.includes(each.word) || each.lines.has(line));
  }
  for (const target of all(".target")) target.hidden = !inSection(target);
  reveal(terms.length > 0);
  const shown = findings.filter(({ element }) => !element.hidden).length;
  one("shown").textContent = `${shown} of ${findings.length} findings`;
}

function reveal(searching) {
  for (const fold of openedBySearch) fold.open = false;
  openedBySearch.clear();
  for (const fold of searching ? folds : []) {
    if (!fold.open && fold.querySelector(":is(.finding, .searched):not([hidden])")) {
      fold.open = true;
      openedBySearch.add(fold);
    }
  }
}

function clear() {
  search.value = section.value = host.value = "";
  for (const box of boxes) box.checked = true;
  filter();
}

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  theme.setAttribute("aria-pressed", dark);
}

one("filters").addEventListener("input", filter);
theme.addEventListener("click", () => setTheme(theme.getAttribute("aria-pressed") !== "true"));
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== search && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    search.focus();
  } else if (event.key === "Escape") {
    clear();
  }
});
one("targets").addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (link && one(link.hash.slice(1)).hidden) clear();
  if (event.target.matches(".nodes i")) {
    clear();
    search.value = event.target.title;
    filter();
    one("findings").scrollIntoView();
  }
});
theme.setAttribute("aria-pressed", matchMedia("(prefers-color-scheme: dark)").matches);
theme.hidden = one("filters").hidden = false;
filter();

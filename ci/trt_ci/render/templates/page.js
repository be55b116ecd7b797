// Without scripts the page shows everything, and no control that would do nothing.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const announce = (text) => (document.querySelector("[role=status]").textContent = text);

// The choice lives in the address, so that it survives a reload and can be sent to someone.
const models = all("#models a[data-number]");
const showAll = document.getElementById("all-models");
const controls = all(".filters [name]");
// Messages have dashes and signs that a keyboard lacks.
const plain = (text) => text.toLowerCase().replace(/[–−]/g, "-").replaceAll("→", "->");
const wordsOf = (row) => plain(`${row.textContent} ${row.dataset.words}`);
const rows = new Map(all("#results tbody tr").map((row) => [row, wordsOf(row)]));
const noMatch = document.getElementById("no-match");
const choiceIn = (address) => new URLSearchParams(address.hash.slice(1));
const nameOf = (link) => choiceIn(link).get("model");

function matches(row) {
  return controls.every(({ name, value }) =>
    name === "search"
      ? plain(value).split(/\s+/).every((word) => rows.get(row).includes(word))
      : !value || row.dataset[name] === value,
  );
}

function narrow() {
  const choice = choiceIn(location);
  const chosen = models.find((link) => nameOf(link) === choice.get("model"));
  for (const control of controls) {
    const value = choice.get(control.name) ?? "";
    if (control.value !== value) control.value = value;
    if (control.selectedIndex < 0) control.value = "";
  }
  for (const element of all("[data-models]")) {
    const belongs = !chosen || element.dataset.models.split(" ").includes(chosen.dataset.number);
    element.hidden = !belongs || (rows.has(element) && !matches(element));
  }
  for (const section of all("section:not(#results)")) {
    const parts = all("[data-models]", section);
    section.hidden = parts.length > 0 && parts.every((part) => part.hidden);
  }
  for (const [section, link] of contents) link.hidden = section.hidden;
  if (showAll) showAll.hidden = !chosen;
  const shown = [...rows.keys()].filter((row) => !row.hidden).length;
  document.querySelector("#results output").textContent =
    shown === rows.size ? `${shown}` : `${shown} of ${rows.size}`;
  noMatch.hidden = shown > 0 || rows.size === 0;
  document.querySelector("#results table").hidden = !noMatch.hidden;
}

function choose(name, value, record) {
  const choice = choiceIn(location);
  if (value) choice.set(name, value);
  else choice.delete(name);
  history[record](null, "", `#${choice}`);
  narrow();
}

function onClick(link, act) {
  link.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    act();
  });
}

for (const link of models) onClick(link, () => choose("model", nameOf(link), "pushState"));
if (showAll) {
  onClick(showAll, () => {
    // The link hides itself, and would take the keyboard's place with it.
    models.find((link) => !link.closest("tr").hidden).focus();
    choose("model", "", "pushState");
  });
}
for (const control of controls) {
  control.addEventListener("input", () => choose(control.name, control.value, "replaceState"));
}
noMatch.querySelector("button").addEventListener("click", () => {
  for (const { name } of controls) choose(name, "", "replaceState");
  controls[0].focus();
});

// These links keep the choice in the address, and add a step to the history for Back to undo.
const nav = document.querySelector("nav");
const contents = new Map();
for (const section of all("nav ~ section")) {
  const heading = section.querySelector("h2");
  const link = Object.assign(document.createElement("a"), { href: `#${section.id}` });
  link.textContent = heading.firstChild.textContent.trim();
  heading.tabIndex = -1;
  onClick(link, () => {
    choose("section", section.id, "pushState");
    heading.scrollIntoView();
    heading.focus();
  });
  contents.set(section, nav.appendChild(link));
}

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // Browsers keep that interface from pages served over plain HTTP.
    const fill = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", fill, { once: true });
    return document.execCommand("copy");
  }
}

for (const button of all("[data-copy]")) {
  const label = button.textContent;
  const bytes = Uint8Array.from(atob(button.dataset.copy), (letter) => letter.charCodeAt(0));
  button.addEventListener("click", async () => {
    const copied = await copy(new TextDecoder().decode(bytes));
    announce((button.textContent = copied ? "Copied" : "Could not copy"));
    setTimeout(() => (button.textContent = label), 2000);
  });
}

// Paper cannot be unfolded, so it gets the commands, the log, and each message but a pass's.
let unfolded = [];
addEventListener("beforeprint", () => {
  unfolded = all("details:not([open], [data-status=passed] *)");
  for (const details of unfolded) details.open = true;
});
addEventListener("afterprint", () => unfolded.forEach((details) => (details.open = false)));

addEventListener("hashchange", narrow);
for (const control of [nav, ...all(".filters, [data-copy]")]) control.hidden = false;
narrow();

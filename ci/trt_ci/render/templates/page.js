const section = document.getElementById("results");
const filters = section.querySelector(".filters");
const search = filters.querySelector("input");
const choices = [...filters.querySelectorAll("select")];
const rows = [...section.querySelectorAll("tbody tr")];
const texts = rows.map((row) => row.textContent.toLowerCase());

function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  rows.forEach((row, index) => {
    row.hidden = !(
      choices.every(({ name, value }) => !value || row.dataset[name] === value) &&
      words.every((word) => texts[index].includes(word))
    );
  });
  const shown = rows.filter((row) => !row.hidden).length;
  section.querySelector("output").textContent =
    shown === rows.length ? `${shown}` : `${shown} of ${rows.length}`;
}

filters.addEventListener("input", filter);
// Without scripts the page shows every result, and no controls that would do nothing.
filters.hidden = false;

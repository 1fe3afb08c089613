// Collects the curator's verdicts, and saves them as the table that `images label` takes.
(() => {
  const all = (selector, root = document) => [...root.querySelectorAll(selector)];
  const bar = document.getElementById("review");
  const next = document.getElementById("next");
  const key = `firstsight ${bar.dataset.key}`;
  const tiles = all("figure.single");
  const groups = all("section.group");
  const imageOf = (element) => JSON.parse(element.closest("figure").dataset.image);
  const guarded = (action) => { try { return action(); } catch { return null; } };  // storage may be off

  // By image id: { label, dismissed }. By group id: the same, and `out`, its unticked images.
  const saved = guarded(() => JSON.parse(localStorage.getItem(key))) ?? {};
  const onImages = new Map(saved.images);
  const onGroups = new Map(saved.groups);
  let saves = saved.saves ?? 0;

  function rows() {
    const found = new Map();
    const add = (image, group, { label, dismissed }) => {
      if (dismissed || label.trim()) {
        found.set(image, [image, group, dismissed ? "" : label.trim(), dismissed ? "dismiss" : "confirm"]);
      }
    };
    for (const group of groups) {
      const verdict = onGroups.get(group.dataset.id);
      for (const box of verdict ? all("figure input:checked", group) : []) add(imageOf(box), group.dataset.id, verdict);
    }
    for (const [image, verdict] of onImages) add(image, "", verdict);
    return [...found.values()];
  }

  function show() {
    for (const tile of tiles) {
      const verdict = onImages.get(imageOf(tile));
      const name = tile.querySelector(".name");
      tile.querySelector(".right").checked = Boolean(verdict && !verdict.dismissed);
      tile.querySelector(".dismiss").checked = Boolean(verdict?.dismissed);
      if (name !== document.activeElement) name.value = verdict?.label ?? name.defaultValue;
    }
    for (const group of groups) {
      const ticked = all("figure input:checked", group).length;
      group.querySelector(".ticked").textContent = `${ticked} of ${all("figure", group).length} ticked`;
      group.querySelector(".name").disabled = group.querySelector(".dismiss").checked;
    }
    next.hidden = true;
    const count = rows().length;
    bar.querySelector("output").textContent = `${count} ${count === 1 ? "verdict" : "verdicts"}`;
    for (const button of all("button", bar)) button.disabled = !count;
    guarded(() => localStorage.setItem(key, JSON.stringify({ images: [...onImages], groups: [...onGroups], saves })));
  }

  function showGroups() {
    for (const group of groups) {
      const verdict = onGroups.get(group.dataset.id);
      const out = new Set(verdict?.out);
      group.querySelector(".name").value = verdict?.label ?? "";
      group.querySelector(".dismiss").checked = Boolean(verdict?.dismissed);
      for (const box of all("figure input", group)) box.checked = !out.has(imageOf(box));
    }
  }

  function readGroup(group) {
    const label = group.querySelector(".name").value;
    const dismissed = group.querySelector(".dismiss").checked;
    onGroups.set(group.dataset.id, { label, dismissed, out: all("figure input:not(:checked)", group).map(imageOf) });
    // A verdict covers every ticked picture, so none stays folded away.
    if (label || dismissed) for (const rest of all("details", group)) rest.open = true;
    show();
  }

  for (const group of groups) {
    group.addEventListener("input", () => readGroup(group));
    group.querySelector(".toggle").addEventListener("click", () => {
      const tick = Boolean(group.querySelector("figure input:not(:checked)"));
      for (const box of all("figure input", group)) box.checked = tick;
      readGroup(group);
    });
  }

  for (const tile of tiles) {
    tile.addEventListener("input", ({ target }) => {
      const label = tile.querySelector(".name").value;
      if (target.type === "checkbox" && !target.checked) onImages.delete(imageOf(tile));
      else onImages.set(imageOf(tile), { label, dismissed: target.matches(".dismiss") });
      show();
    });
  }

  // A gallery of a group is one stop for the Tab key, and arrow keys move between pictures in any gallery.
  for (const gallery of all(".gallery")) {
    const figures = all("figure", gallery);
    if (gallery.closest(".group")) {
      const boxes = all("input", gallery);
      const rest = (on) => boxes.forEach((box) => (box.tabIndex = box === on ? 0 : -1));
      rest(boxes[0]);
      gallery.addEventListener("focusin", ({ target }) => rest(target));
    }
    gallery.addEventListener("keydown", (event) => {
      const columns = getComputedStyle(gallery).gridTemplateColumns.split(" ").length;
      const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
      if (!step || event.target.type !== "checkbox") return;
      event.preventDefault();
      const own = event.target.closest("figure");
      const other = figures[figures.indexOf(own) + step];
      if (other) all("input", other)[all("input", own).indexOf(event.target)].focus();
    });
  }

  for (const button of all("nav button")) {
    button.addEventListener("click", () => {
      const heading = document.getElementById(button.dataset.to);
      heading.focus({ preventScroll: true });
      heading.scrollIntoView();
    });
  }

  function save() {
    // An apostrophe keeps a spreadsheet from running text as a formula. `images label` takes it off.
    const cell = (text) => `"${text.replace(/^(?=\s*[=+\-@])/, "'").replaceAll('"', '""')}"`;
    const lines = ["image,group,label,verdict", ...rows().map((row) => row.map(cell).join(","))];
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([`\ufeff${lines.join("\r\n")}\r\n`], { type: "text/csv" }));
    // Each save has a name of its own, or the browser would rename it, and the command read an older one.
    saves += 1;
    link.download = saves > 1 ? bar.dataset.file.replace(".csv", `-${saves}.csv`) : bar.dataset.file;
    link.click();
    for (const code of all("code.command")) code.textContent = code.textContent.replace(/\S+$/, link.download);
    show();
    next.hidden = false;
  }

  document.getElementById("save").addEventListener("click", save);
  document.addEventListener("keydown", (event) => {
    if ((event.ctrlKey || event.metaKey) && event.key === "s" && rows().length) {
      event.preventDefault();
      save();
    }
  });
  document.getElementById("clear").addEventListener("click", () => {
    if (!confirm("Clear all the verdicts on this page?")) return;
    onImages.clear();
    onGroups.clear();
    showGroups();
    show();
  });
  showGroups();
  show();
})();

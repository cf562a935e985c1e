"""The page's style sheet and script, which are written into it."""

STYLE = """
:root { --ink: #1b2330; --soft: #5b6675; --rule: #e3e7ec; --wash: #f5f7fa; --accent: #0b66b2; }
* { box-sizing: border-box; }
body { margin: 0 auto; max-width: 1480px; padding: 28px 24px 60px; background: var(--wash); color: var(--ink);
  font: 14px/1.45 system-ui, sans-serif; }
h1 { margin: 0; font-size: 26px; } h2 { margin: 0 0 12px; font-size: 18px; }
h1, h2, .name { overflow-wrap: anywhere; }
p { margin: 6px 0; max-width: 105ch; color: var(--soft); } a { color: var(--accent); text-decoration: none; }
section { margin-top: 20px; padding: 20px 22px; background: #fff; border: 1px solid var(--rule);
  border-radius: 10px; }
.split { display: flex; flex-wrap: wrap; gap: 16px 28px; align-items: flex-start; }
.split > :first-child { flex: 1 1 560px; min-width: 0; }
.split > :last-child { flex: 1 1 520px; min-width: 0; }
.stack > :first-child { max-width: 900px; margin-bottom: 18px; }
.scroll { overflow-x: auto; }
table { width: 100%; border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }
th, td { padding: 4px 8px; border-bottom: 1px solid var(--rule); text-align: right; white-space: nowrap; }
th { color: var(--soft); font-weight: 600; vertical-align: bottom; }
.name { min-width: 9em; text-align: left; white-space: normal; }
.task { border-left: 1px solid var(--rule); text-align: center; }
.soft { color: var(--soft); } .left { text-align: left; } .edge { border-left: 1px solid var(--rule); }
.best { font-weight: 700; }
.flag { display: inline-block; margin-left: 6px; padding: 0 6px; border-radius: 8px;
  background: #fdf0d5; color: #7a4e00; font-size: 11px; white-space: nowrap; }
tbody tr:hover { background: var(--wash); } tr[data-group] { cursor: pointer; }
tr[data-group].pinned { background: #e4effa; }
.name svg { margin-right: 7px; vertical-align: middle; } td > svg.range { display: block; overflow: visible; }
.tabs button { margin: 0 4px 6px 0; padding: 4px 12px; border: 1px solid var(--rule); border-radius: 14px;
  background: #fff; color: var(--soft); font: inherit; cursor: pointer; }
.tabs button[aria-pressed=true] { border-color: var(--ink); background: var(--ink); color: #fff; }
figure { margin: 0; } figure svg { width: 100%; height: auto; stroke-linejoin: round; }
.focused g[data-line]:not(.lit) { opacity: .13; } .focused g[data-band]:not(.lit) { opacity: 0; }
g[data-line].lit path { stroke-width: 2.2 !important; }
g[data-band].lit * { fill-opacity: .22 !important; }
details { margin-top: 10px; } summary { color: var(--accent); cursor: pointer; }
"""

SCRIPT = """
for (const section of document.querySelectorAll("section.study")) {
  const rows = [...section.querySelectorAll("tr[data-group]")];
  const light = (hovered) => {
    const lit = rows.filter((row) => row === hovered || row.classList.contains("pinned"));
    const numbers = lit.map((row) => row.dataset.group);
    section.classList.toggle("focused", numbers.length > 0);
    for (const mark of section.querySelectorAll("g[data-line], g[data-band]"))
      mark.classList.toggle("lit", numbers.includes(mark.dataset.line ?? mark.dataset.band));
  };
  for (const row of rows) {
    row.addEventListener("mouseenter", () => light(row));
    row.addEventListener("mouseleave", () => light(null));
    row.addEventListener("click", () => { row.classList.toggle("pinned"); light(row); });
  }
  const tabs = [...section.querySelectorAll(".tabs button")];
  const figures = section.querySelectorAll("figure");
  for (const tab of tabs)
    tab.addEventListener("click", () => tabs.forEach((other, index) => {
      other.setAttribute("aria-pressed", other === tab);
      figures[index].hidden = other !== tab;
    }));
}
"""

// Extras only: every page and form works without this.
"use strict";

const home = new URL(".", document.currentScript.src).pathname;
const secure = location.protocol === "https:" ? "; Secure" : "";
const zone = encodeURIComponent(Intl.DateTimeFormat().resolvedOptions().timeZone);
document.cookie = `casework_zone=${zone}; Path=${home}; SameSite=Lax${secure}`;

const FIELDS = "textarea, select, input:not([type=hidden], [type=password])";
const isTick = (field) => field.type === "checkbox" || field.type === "radio";

function isEdited(field) {
  if (field.options) return field.selectedIndex !== Math.max([...field.options].findIndex((it) => it.defaultSelected), 0);
  return isTick(field) ? field.checked !== field.defaultChecked : field.value !== field.defaultValue;
}

// Sending one form keeps what was typed into the page's others, for the next page only.

const UNSENT = "casework unsent";

function placeOf(field) {
  const form = field.form;
  const about = new URLSearchParams(form.elements.about?.value);
  about.delete("seen");
  const button = form.querySelector("button[name=action]")?.value;
  return JSON.stringify([location.pathname, `${about}`, button, field.name, isTick(field) && field.value]);
}

const postedFields = () => [...document.querySelectorAll(`form[method=post] :is(${FIELDS})`)];

addEventListener("submit", (event) => {
  const others = postedFields().filter((field) => field.form !== event.target && isEdited(field));
  const typed = others.map((field) => [placeOf(field), isTick(field) ? field.checked : field.value]);
  if (event.target.closest("main")) sessionStorage.setItem(UNSENT, JSON.stringify(typed));
});

const unsent = new Map(JSON.parse(sessionStorage.getItem(UNSENT)));
sessionStorage.removeItem(UNSENT);
for (const field of postedFields().filter((each) => unsent.has(placeOf(each)))) {
  field[isTick(field) ? "checked" : "value"] = unsent.get(placeOf(field));
  field.closest("details")?.setAttribute("open", "");
}

// A live page refreshes all but the parts that somebody is using. Those keep the state that they
// showed, so the server can refuse them if it has changed.

const REFRESH_MS = 5000;

function isInUse(part) {
  const selection = getSelection();
  return (
    (part.contains(document.activeElement) && document.activeElement !== document.body) ||
    (!selection.isCollapsed && part.contains(selection.anchorNode)) ||
    part.querySelector("details[open], button:hover") !== null ||
    [...part.querySelectorAll(FIELDS)].some(isEdited)
  );
}

function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!old.matches("main") && !isInUse(old)) return old.replaceWith(fresh);
  if (old.matches(".card, form")) return;
  const lasting = (parent) => [...parent.children].filter((child) => !child.matches("[role=status]"));
  const [olds, freshes] = [lasting(old), lasting(fresh)];
  if (olds.length === freshes.length) olds.forEach((child, place) => update(child, freshes[place]));
  else if (!isInUse(old)) old.replaceChildren(...freshes);
}

async function refresh() {
  const main = document.querySelector("main[data-live]");
  if (!main) return;
  try {
    if (document.hidden) return;
    const answer = await fetch(location.href, { headers: { "X-Casework-Refresh": "1" }, redirect: "manual" });
    if (!answer.ok) throw new Error("the page was refused");
    const fresh = new DOMParser().parseFromString(await answer.text(), "text/html").querySelector("main");
    const back = main.querySelector("[name=back]")?.value ?? "";
    fresh.querySelectorAll("[name=back]").forEach((field) => (field.value = back));
    update(main, fresh);
    document.querySelector("#outdated").hidden = true;
  } catch {
    document.querySelector("#outdated").hidden = false;
  } finally {
    setTimeout(refresh, REFRESH_MS);
  }
}

setTimeout(refresh, REFRESH_MS);
if (!location.hash && !document.querySelector("[role=alert], [role=status]")) {
  document.querySelector("#latest")?.scrollIntoView({ block: "nearest" });
}

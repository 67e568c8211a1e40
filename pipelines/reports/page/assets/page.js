"use strict";
// What the page of any model has: its data, the slider for the cut-off, and the choice of a class.

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

// As in Python: only none is 0.0%, and only all is 100.0%.
function percent(share) {
  const gap = Math.min(share, 1 - share);
  if (gap >= 0.001 || share === 0 || share > 1 - 1e-12) return `${(100 * share).toFixed(1)}%`;
  return gap >= 1e-5 ? `${(100 * share).toFixed(3)}%` : share < 0.5 ? "<0.001%" : ">99.999%";
}

function showCutOff() {
  if (!data.cutOffs) return;
  const { share, caught, precision, threshold, start, is_own: isOwn } = data.cutOffs;
  const at = byId("cut").valueAsNumber;
  byId("cut-share").textContent = percent(share[at]);
  byId("cut-caught").textContent = percent(caught[at]);
  byId("cut-precision").textContent = percent(precision[at]);
  byId("cut-lift").textContent = `${(caught[at] / share[at]).toFixed(1)}×`;
  byId("cut-score").textContent = threshold[at];
  byId("cut-own").hidden = !(isOwn && at === start);
  byId("cut").ariaValueText = `the top ${percent(share[at])} of rows`;
}

const firstClass = {
  sections: [...document.querySelectorAll(".of-class")].map((section) => section.cloneNode(true)),
  data: { model: { ...data.model }, cutOffs: data.cutOffs },
};

function showClass(position) {
  const own = data.byClass[position] ?? firstClass.data;
  for (const section of byId(`class-${position}`)?.content.children ?? firstClass.sections) {
    byId(section.id).replaceWith(section.cloneNode(true));
  }
  byId("class").value = position;
  Object.assign(data.model, firstClass.data.model, own.model);
  data.cutOffs = own.cutOffs;
  showCutOff();
  dispatchEvent(new Event("classchange"));
  rememberClass();
}

// The tab's history keeps it through a reload. The address stays as it is, since it may be a signed one.
function rememberClass() {
  if (byId("class")) history.replaceState({ class: byId("class").selectedOptions[0].text }, "");
}

function restoreClass() {
  const option = [...(byId("class")?.options ?? [])].find(({ text }) => text === history.state?.class);
  if (option) showClass(option.value);
}

document.addEventListener("input", ({ target }) => {
  if (target.id === "cut") showCutOff();
  if (target.id === "class") showClass(target.value);
});
document.addEventListener("click", ({ target }) => {
  const position = target.closest("[data-class]")?.dataset.class;
  if (position === undefined) return;
  showClass(position);
  document.querySelector(`[data-class="${position}"]`).focus();
});
// After Back, a browser may put the slider where it was only once the script has run.
addEventListener("pageshow", showCutOff);
addEventListener("hashchange", rememberClass);
addEventListener("DOMContentLoaded", restoreClass);
showCutOff();

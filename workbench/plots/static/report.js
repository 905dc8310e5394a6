for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => sortByHeading(heading));
}
const plotly = await loadPlotly(document.getElementById("plotly").textContent);
for (const figure of document.querySelectorAll("figure")) {
  const plot = figure.appendChild(document.createElement("div"));
  await plotly.newPlot(plot, JSON.parse(figure.querySelector("script").textContent));
  figure.querySelector("img").remove();
}

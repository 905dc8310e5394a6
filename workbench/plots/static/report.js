for (const heading of document.querySelectorAll("th")) {
	heading.addEventListener("click", () => sortByHeading(heading));
}
showGraphs();
const plotly = await loadPlotly(document.getElementById("plotly").textContent);
for (const figure of document.querySelectorAll("figure")) {
	const plot = figure.appendChild(document.createElement("div"));
	const { data, layout, config } = JSON.parse(figure.querySelector("script").textContent);
	plot.style.height = `${layout.height}px`;
	await plotly.newPlot(plot, data, layout, { ...config, responsive: true });
	figure.querySelector("img").remove();
}

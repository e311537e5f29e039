const figures = JSON.parse(document.getElementById("figures").textContent);
const selector = document.getElementById("metric");

function show(metric) {
  for (const part of document.querySelectorAll("[data-metric]")) {
    part.hidden = part.dataset.metric !== metric;
  }
  for (const [id, byMetric] of Object.entries(figures)) {
    const plot = document.getElementById(id);
    const figure = byMetric["*"] ?? byMetric[metric];
    plot.hidden = !figure;
    plot.nextElementSibling.hidden = Boolean(figure);
    if (figure && plot.shown !== figure) {
      plot.shown = figure;
      plot.style.height = `${figure.layout.height}px`;
      Plotly.react(plot, figure.data, figure.layout, { responsive: true, displayModeBar: false });
    }
  }
}

selector.addEventListener("change", () => show(selector.value));
show(selector.value);

const PNG_SCALE = 3; // about 400 dots per inch across a printed page

function save(name, content) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([content]));
  link.download = name;
  link.click();
}

async function toPng(source) {
  const image = new Image();
  image.src = "data:image/svg+xml," + encodeURIComponent(source);
  await image.decode();
  const canvas = new OffscreenCanvas(image.width * PNG_SCALE, image.height * PNG_SCALE);
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob();
}

for (const button of document.querySelectorAll("button")) {
  button.addEventListener("click", async () => {
    const { file, text } = button.dataset;
    const source = text ?? new XMLSerializer().serializeToString(button.closest("figure").querySelector("svg"));
    save(file, file.endsWith(".png") ? await toPng(source) : source);
  });
}

for (const svg of document.querySelectorAll("svg")) {
  const singleOut = (series) => {
    for (const shape of svg.querySelectorAll("[data-series]")) {
      shape.classList.toggle("faded", series !== undefined && shape.dataset.series !== series);
    }
  };
  svg.addEventListener("pointerover", (event) => singleOut(event.target.dataset.series));
  svg.addEventListener("pointerleave", () => singleOut());
}

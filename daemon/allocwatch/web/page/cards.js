// Where the memory is: each card as a bar, split by process and by bucket.

import { divide, legend, percent, segments, total } from "./buckets.js";
import { h } from "./dom.js";
import { processLink } from "./route.js";
import { byName, size, sum } from "./words.js";

const NEARLY_FULL = 0.9;

export function cards(data) {
  const running = data.processes.filter((process) => process.state !== "exited");
  const gpus = gpuRows(data.gpus, running);
  const hosts = running.filter((process) => !process.devices.length);
  // Beside GPU processes, a launcher's host tensors would only blur the legend's totals.
  const rows = gpus.some((row) => row.tenants.length) ? gpus : [...hostRows(hosts), ...gpus];
  const parts = rows.flatMap((row) => [...row.tenants.flatMap((one) => one.parts), { key: "others", bytes: row.others }]);
  const lacksNvml = gpus.some((row) => row.used == null);
  return h(
    "section.panel",
    { id: "cards", "data-key": "cards" },
    h("h2", "Where the memory is"),
    h("div.cards", { class: rows.length > 4 && "many" }, rows.map((row) => drawRow(row, data))),
    legend(parts),
    lacksNvml &&
      h("p.note", `With no NVML reading, only PyTorch's own memory is shown. ${data.errors.join("; ")}`),
  );
}

function gpuRows(gpus, running) {
  const rows = new Map();
  const add = (key, name, capacity, used) => rows.set(key, { key, name, capacity, used, tenants: [] }).get(key);
  // The driver's share is left out, as it is from what CUDA reports.
  for (const { uuid, name, total_bytes, driver_bytes, used_bytes, processes } of gpus) {
    add(uuid, name, total_bytes && total_bytes - (driver_bytes ?? 0), used_bytes).entries = processes;
  }
  for (const process of running) {
    for (const { device, uuid, name, capacity_bytes } of process.devices) {
      const row = rows.get(uuid ?? device) ?? add(uuid ?? device, name, capacity_bytes, null);
      row.capacity ??= capacity_bytes;
      row.tenants.push({ process, device, parts: divide(process, device) });
    }
  }
  const found = [...rows.values()].map(describeCard);
  return gpus.length ? found : found.sort((a, b) => byName(a.title, b.title));
}

function describeCard(row) {
  const watched = sum(row.tenants.map((tenant) => total(tenant.parts)));
  const names = [...new Set(row.tenants.map((tenant) => tenant.device))];
  const isKnown = row.used != null || watched > 0;
  // NVML's own figure for a process is of the same moment as the card's, which its sample is not.
  const claim = ({ process, parts }) => row.entries?.find((one) => one.process_id === process.id)?.used_bytes ?? total(parts);
  const unclaimed = (row.used ?? 0) - sum(row.tenants.map(claim));
  return {
    ...row,
    title: names.length === 1 ? names[0] : row.key.slice(0, 12), // each process numbers the cards its own way
    others: unclaimed > row.capacity / 200 ? unclaimed : 0, // a real card's figures never quite add up
    whole: Math.max(row.capacity ?? 0, watched),
    figure: size(isKnown ? (row.used ?? watched) : null),
    of: `${row.used == null ? "reserved " : ""}of ${size(row.capacity)}`,
    isFull: row.capacity && (row.used ?? watched) > NEARLY_FULL * row.capacity,
  };
}

function hostRows(processes) {
  if (!processes.length) return [];
  const tenants = processes.map((process) => ({ process, device: "cpu", parts: divide(process, "cpu") }));
  const whole = sum(tenants.map((tenant) => total(tenant.parts)));
  const figure = size(processes.some((process) => process.memory?.scanned) ? whole : null);
  return [{ key: "cpu", title: "cpu", name: "Host memory", tenants, others: 0, whole, figure, of: "in tensors" }];
}

function drawRow(row, data) {
  const others = row.others ? [{ key: "others", bytes: row.others }] : [];
  const shared = row.tenants.length > 1 && ` · ${row.tenants.length} processes`;
  const tenant = ({ process, device, parts }) => {
    const isShown = data.focus?.process === process && data.focus.device === device;
    const label = `${process.name}, ${size(parts.length ? total(parts) : null)} on ${device}`;
    return h(
      "a.tenant",
      {
        href: processLink(process.id, device),
        style: { width: percent(total(parts), row.whole) },
        "aria-label": label,
        "aria-current": isShown && "true",
      },
      h("span.segments", segments(parts, total(parts), process.name)),
      h("span.name", { title: label }, h("span", process.name)),
    );
  };
  return h(
    "div.card",
    { "data-key": row.key },
    h("div.title", { title: row.key }, h("b", row.title), " ", h("span.muted", row.name, shared)),
    h("div.figure", h("b", { class: row.isFull && "failure" }, row.figure), " ", h("span.muted", row.of)),
    h("div.bar", row.tenants.map(tenant), segments(others, row.whole)),
  );
}

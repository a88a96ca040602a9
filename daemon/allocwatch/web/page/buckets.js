// The parts that memory is divided into, and the bars and legends that show them. Each key has a colour in theme.css.

import { h } from "./dom.js";
import { size, sum } from "./words.js";

export const PARTS = {
  parameters: ["Parameters", "The model's weights"],
  gradients: ["Gradients", "The parameters' .grad"],
  optimizer_state: ["Optimizer state", "Such as Adam's moments"],
  buffers: ["Buffers", "The modules' buffers"],
  autograd: ["Autograd", "Saved for a backward pass"],
  other_tensors: ["Other tensors", "Every other tensor that Python holds"],
  rounding: ["Rounding", "Blocks are larger than what was asked for"],
  unattributed: ["Unattributed", "Allocated, with no tensor found: workspaces, or tensors held by C++"],
  pending_free: ["Pending free", "Freed, and waiting on another stream"],
  private_pools: ["Private pools", "Idle in a CUDA graph's or a MemPool's pool"],
  stranded: ["Stranded", "Free, but in a segment that live blocks pin"],
  cached: ["Cached", "Free, and can be given back to the card"],
  allocated: ["Allocated", "In use. A census says by what"],
  idle: ["Reserved, idle", "Held by the allocator, and not in use"],
  recent: ["Since the census", "Reserved after the last census was taken"],
  outside: ["Outside the allocator", "The CUDA context, NCCL and other libraries"],
  others: ["Others on the card", "Other processes, or memory that cannot be tied to a watched one"],
};

export function partsOf(account) {
  return Object.keys(PARTS)
    .map((key) => ({ key, bytes: account[key] }))
    .filter((part) => part.bytes > 0);
}

export function total(parts) {
  return sum(parts.map((part) => part.bytes));
}

/** A process's memory on one device. The census divides it, but it is older than the sample, which gives the size. */
export function divide(process, name) {
  const census = process.memory?.devices.find((one) => one.device === name);
  const device = process.devices.find((one) => one.device === name);
  const reserved = device?.stats["reserved_bytes.all.current"];
  const allocated = device?.stats["allocated_bytes.all.current"];
  const outside = device?.outside_allocator;
  const recent = reserved - (census?.reserved_bytes ?? NaN);
  if (census && (reserved == null || (recent >= 0 && recent <= reserved / 2))) {
    return partsOf({ ...census.account, recent, outside });
  }
  return partsOf({ allocated, idle: reserved - allocated, outside });
}

export function swatch(key) {
  return h(`i.swatch.part-${key}`);
}

export function percent(bytes, whole) {
  return `${whole ? ((100 * bytes) / whole).toFixed(3) : 0}%`;
}

export function segments(parts, whole, owner) {
  return parts.map(({ key, bytes }) =>
    h(
      `span.segment.part-${key}`,
      { style: { width: percent(bytes, whole) }, title: `${owner ? `${owner}: ` : ""}${PARTS[key][0]}, ${size(bytes)}` },
      h("span", `${PARTS[key][0]} ${size(bytes)}`),
    ),
  );
}

/** Each key once, with its bytes added up, but for those too thin to see. */
export function legend(parts, extra) {
  const totals = {};
  for (const { key, bytes } of parts) totals[key] = (totals[key] ?? 0) + bytes;
  const visible = partsOf(totals).filter(({ bytes }) => bytes >= total(partsOf(totals)) / 2000);
  const entry = ({ key, bytes }) => h("li", { title: PARTS[key][1] }, swatch(key), PARTS[key][0], " ", h("b", size(bytes)));
  return h("ul.legend", visible.map(entry), extra);
}

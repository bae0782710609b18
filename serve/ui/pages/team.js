// How the agents, workflows, models and servers are doing.

import { get } from "../api.js";
import { h, show } from "../dom.js";
import { cost, count, duration, percent, plural, tokens } from "../format.js";
import { repeat } from "../live.js";
import { badge, card, facts, table } from "../widgets.js";

const BREAKERS = { closed: "completed", "half-open": "input-required", open: "failed" };

export function teamPage(root, { signal }) {
  repeat(signal, 3, async (turn) => {
    const stats = await get("stats", {}, turn);
    show(
      root,
      h("div", {}, h("h1", {}, stats.team), h("small", {}, stats.period)),
      tiles(stats),
      tables(stats),
    );
  });
}

function tiles({ jobs, questions }) {
  const link = (state) => h("a", { href: `#/jobs?state=${state}` }, count(jobs[state] ?? 0));
  const figures = {
    Queued: link("queued"),
    Working: link("working"),
    Paused: link("paused"),
    "Open questions": h("a", { href: "#/inbox" }, count(questions)),
    Completed: link("completed"),
    Failed: link("failed"),
    Canceled: link("canceled"),
  };
  return facts(figures, "tiles");
}

function tables({ agents, workflows, models, servers, remotes, bounds }) {
  const results = {
    Done: (it) => count(it.completed),
    Failed: (it) => count(it.failed),
    Success: (it) => percent(it.success_rate),
    p50: (it) => duration(it.latency.p50),
    p95: (it) => duration(it.latency.p95),
    Latency: (it) => histogram(it.latency.buckets, bounds),
  };
  const spending = { Tokens: (it) => tokens(it.usage), Cost: (it) => cost(it.usage) };
  const pressure = {
    Backlog: (it) => count(it.backlog),
    Breaker: (it) => badge(BREAKERS[it.breaker], it.breaker),
  };
  const staffing = {
    Replicas: (it) => count(it.replicas),
    Running: (it) => `${count(it.running)} / ${count(it.slots)}`,
  };
  const service = { "In flight": (it) => count(it.in_flight), ...pressure, ...results };
  const perAgent = (part, describe) =>
    Object.entries(agents).flatMap(([agent, it]) =>
      named(it[part], describe).map((row) => ({ ...row, agent })),
    );
  const agent = { Agent: (it) => it.agent };
  const skills = perAgent("skills", (loads) => ({ loads }));
  return [
    section("Agents", named(agents), { ...staffing, ...pressure, ...results, ...spending }),
    section("Workflows", named(workflows), { ...results, ...spending }),
    section("Models", named(models), { ...service, ...spending }),
    section("MCP servers", named(servers), service),
    section("Remote agents", named(remotes), service),
    section("Tools", perAgent("tools"), { ...agent, ...results }),
    section("Skills", skills, { ...agent, Loads: (it) => count(it.loads) }),
  ];
}

const named = (mapping, describe = (it) => it) =>
  Object.entries(mapping).map(([name, it]) => ({ ...describe(it), name }));

function section(title, rows, columns) {
  const Name = (it) => [it.name, h("small", {}, limits(it.quota ?? it.limits ?? {}))];
  const keyOf = (it) => `${it.agent} ${it.name}`;
  return rows.length > 0 && card(title, table(rows, keyOf, { Name, ...columns }, "figures"));
}

const limits = (given) =>
  Object.entries(given)
    .filter(([, most]) => most !== null)
    .map(([name, most]) => `${count(most)} ${name.replaceAll("_", " ")}`)
    .join(", ");

function histogram(buckets, bounds) {
  const tallest = Math.max(...buckets, 1);
  const bars = buckets.map((tally, index) => {
    const range = bounds[index] ? `up to ${duration(bounds[index])}` : "longer";
    const title = `${plural(tally, "run")}: ${range}`;
    return h("i", { title, style: `height: ${(100 * tally) / tallest}%` });
  });
  return h("span", { class: "histogram", role: "img", "aria-label": "Spread of latency" }, bars);
}

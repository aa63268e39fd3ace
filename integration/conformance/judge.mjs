// Usage: judge.mjs SCENARIO_LIST RESULTS_FOLDER
// Fails unless every scenario that inapplicable.txt does not excuse has passed.
import { readdirSync, readFileSync } from "node:fs";

const [list, results] = process.argv.slice(2);
const read = (path) => readFileSync(path, "utf8");
const scenarios = [...read(list).matchAll(/^ {2}- (\S+)/gm)].map((match) => match[1]);
const excuses = read(new URL("inapplicable.txt", import.meta.url)).match(/^[^#\s]\S*/gm);
const unused = new Set(excuses);

function excused(name) {
  const excuse = excuses.find((e) => (e.endsWith("*") ? name.startsWith(e.slice(0, -1)) : name === e));
  unused.delete(excuse);
  return excuse !== undefined;
}

const faults = [];
const applicable = scenarios.filter((scenario) => !excused(scenario));
for (const scenario of applicable) {
  const folder = readdirSync(results).find((name) => new RegExp(`^server-${scenario}-\\d{4}-`).test(name));
  const checks = folder ? JSON.parse(read(`${results}/${folder}/checks.json`)) : [];
  const passed = checks.filter((check) => check.status === "SUCCESS").length;
  const failed = checks.filter((check) => ["FAILURE", "WARNING"].includes(check.status) && !excused(`${scenario}:${check.id}`));
  faults.push(...failed.map((check) => `${scenario}:${check.id}: ${check.errorMessage ?? check.description}`));
  if (passed === 0) faults.push(`${scenario}: no check passed`);
  else if (failed.length === 0) console.log(`ok   ${scenario} (${passed} checks)`);
}
if (applicable.length === 0) faults.push("no scenario ran");
for (const excuse of unused) faults.push(`inapplicable.txt: ${excuse} excuses nothing`);

for (const fault of faults) console.log(`FAIL ${fault}`);
console.log(`conformance: ${applicable.length} of ${scenarios.length} scenarios apply; ${faults.length} faults`);
process.exitCode = faults.length > 0 ? 1 : 0;

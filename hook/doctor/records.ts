// Checks that the state directory accounts for every running slice.
import type { Config } from "../policy/config.js";
import { explainUnproven, explainUnrecorded } from "../slices/record-problems.js";
import { readListing } from "../store/listing.js";
import { fail, type Finding, warn } from "./finding.js";

const CHECK = "records";

export function checkRecords({ stateDir }: Config): Finding[] {
  const { unrecorded, unproven } = readListing(stateDir, { searchForLost: true });
  const warnings = unproven
    .map((slice) => explainUnproven(stateDir, slice))
    .map(({ problem, remedy }) => warn(CHECK, problem, remedy));
  if (unrecorded.length === 0) return warnings;
  const { problem, remedy } = explainUnrecorded(stateDir, unrecorded);
  return [fail(CHECK, `new slices are refused, because ${problem}`, remedy), ...warnings];
}

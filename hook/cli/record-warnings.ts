// Says on standard error when a listing is incomplete, or may show a slice that has ended.
import { describeRecordProblems } from "../slices/record-problems.js";
import type { SliceListing } from "../store/listing.js";

export function warnOfRecords(stateDir: string, listing: SliceListing): void {
  for (const line of describeRecordProblems(stateDir, listing)) console.error(`gpuslice: ${line}`);
}

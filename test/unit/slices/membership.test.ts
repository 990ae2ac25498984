import { expect, test, vi } from "vitest";
import { sliceOf } from "../../../hook/slices/membership.js";

const HOST = 1;
const mounted = (key, options = "ro") =>
  `8 7 0:6 / /etc/.gpuslice ro - tmpfs gpuslice ${options}\n` +
  `9 8 0:5 /gpuslice/slices/${key}/limits /etc/.gpuslice/limits ro - tmpfs\n`;

const SLICES = [
  { key: "box", cgroup: "/docker/box", pidNamespace: 2 },
  { key: "inner", cgroup: "/docker/box/inner", pidNamespace: 3 },
  { key: "job", cgroup: "/slurm/job_1" },
  { key: "run" },
  { key: "left", cgroup: "/shared", pidNamespace: 5 },
  { key: "right", cgroup: "/shared", pidNamespace: 6 },
];

/** PID, what it is, its slice, its parent, cgroup, PID namespace and mounts. */
const PROCESSES = [
  [10, "a container's first process", "box", 1, "/docker/box", 2, mounted("box")],
  [11, "one in a cgroup below it", "box", 1, "/docker/box/init.scope", 9, ""],
  [12, "a nested container with a cgroup elsewhere", "box", 10, "/elsewhere", 4, ""],
  [13, "its child", "box", 12, "/elsewhere", 4, ""],
  [14, "a slice inside a slice", "inner", 10, "/docker/box/inner", 3, ""],
  [15, "an orphan of a container that shares the namespace", undefined, 10, "/docker/other", 2, ""],
  [16, "a cgroup whose name only starts the same", undefined, 1, "/slurm/job_12", HOST, ""],
  [17, "a login that a job adopted", "job", 1, "/slurm/job_1/step_extern", HOST, ""],
  [18, "a command of `run`, inside a job", "run", 17, "/slurm/job_1", HOST, mounted("run")],
  [19, "its child with other mounts", "run", 20, "/user", HOST, ""],
  [20, "a command of `run`", "run", 21, "/user", HOST, mounted("run")],
  [21, "the shell that started it", undefined, 1, "/user", HOST, ""],
  [22, "one of two containers in one cgroup", "right", 1, "/shared", 6, ""],
  [23, "a stranger in that cgroup", undefined, 1, "/shared", HOST, ""],
  [24, "one that only reads the limits", undefined, 1, "/", HOST, "/slices/box/limits /mnt ro\n"],
  [25, "one that has mounted them itself", undefined, 1, "/", HOST, mounted("run", "ro,uid=1000")],
] as const;

vi.mock("../../../hook/linux/processes.js", async (original) => {
  const field = (at: number) => (pid: number) => PROCESSES.find(([own]) => own === pid)?.[at];
  return {
    ...(await original<object>()),
    ...{ parentOf: field(3), cgroupOf: field(4), namespaceOf: field(5), readProcFile: field(6) },
  };
});

test.each(PROCESSES)("process %i, %s, belongs to %s", (pid, _, key) => {
  expect(sliceOf(pid, SLICES as any)?.key).toBe(key);
});

test("a process that has ended belongs to none", () => {
  expect(sliceOf(99, SLICES as any)).toBeUndefined();
});

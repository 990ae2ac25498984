// Takes character devices away from a cgroup.
import { closeSync, readFileSync, writeFileSync } from "node:fs";
import type { DeviceCgroup } from "./device-cgroup.js";
import { withFile } from "./files.js";
import { libcFunction } from "./libc.js";

const SYS_BPF = process.arch === "arm64" ? 280 : 321;
const BPF_PROG_LOAD = 5;
const BPF_PROG_ATTACH = 8;
const BPF_PROG_TYPE_CGROUP_DEVICE = 15;
const BPF_CGROUP_DEVICE = 6;
const BPF_F_ALLOW_MULTI = 2;
const BPF_DEVCG_DEV_CHAR = 2;

/** Opcodes: load 32 bits, and, move, jump if equal, jump if not equal, return. */
const [LDX_W, AND, MOV, JEQ, JNE, EXIT] = [0x61, 0x57, 0xb7, 0x15, 0x55, 0x95];
/** The offsets in struct bpf_cgroup_dev_ctx, to which register 1 points. */
const CONTEXT = { accessType: 0, major: 4, minor: 8 };
/** The offsets in union bpf_attr, for BPF_PROG_LOAD. */
const LOAD = { bytes: 128, type: 0, count: 4, instructions: 8, license: 16, name: 48 };

const bpf = libcFunction<[number, number, ArrayBufferView, number]>(
  "long syscall(long, long, void *, long)",
  "bpf",
);
/** Copying nothing returns the destination, which is the way to learn a buffer's address. */
const memmove = libcFunction<[Buffer, Buffer, number]>("size_t memmove(void *, void *, size_t)");

type Instruction = readonly [
  opcode: number,
  destination: number,
  source: number,
  offset: number,
  constant: number,
];

/** Returns false if the cgroup's rules cannot express the denial. Doing it twice changes nothing. */
export function denyDevices(
  cgroup: DeviceCgroup,
  major: number,
  minors: readonly number[],
): boolean {
  if (cgroup.version === 2) {
    attachFilter(cgroup.directory, denialProgram(major, minors));
    return true;
  }
  // Where the default is to deny, a denial only removes a rule for exactly the same numbers.
  const rules = readFileSync(`${cgroup.directory}/devices.list`, "utf8");
  if (new RegExp(`^c (\\*:\\S+|${major}:\\*) m?[rw]`, "m").test(rules)) return false;
  for (const minor of minors)
    writeFileSync(`${cgroup.directory}/devices.deny`, `c ${major}:${minor} rwm`);
  return true;
}

/** Returns 0 for the listed devices and 1 for all others. A jump's offset counts from the next line. */
function denialProgram(major: number, minors: readonly number[]): Instruction[] {
  const count = minors.length;
  return [
    [LDX_W, 2, 1, CONTEXT.accessType, 0],
    [AND, 2, 0, 0, 0xffff],
    [JNE, 2, 0, count + 3, BPF_DEVCG_DEV_CHAR],
    [LDX_W, 2, 1, CONTEXT.major, 0],
    [JNE, 2, 0, count + 1, major],
    [LDX_W, 2, 1, CONTEXT.minor, 0],
    ...minors.map((minor, at): Instruction => [JEQ, 2, 0, count - at + 1, minor]),
    [MOV, 0, 0, 0, 1],
    [EXIT, 0, 0, 0, 0],
    [MOV, 0, 0, 0, 0],
    [EXIT, 0, 0, 0, 0],
  ];
}

/** Beside the runtime's own program. An access must pass both, and ours lasts as long as the cgroup. */
function attachFilter(directory: string, program: readonly Instruction[]): void {
  const code = Buffer.alloc(8 * program.length + 8); // the spare zeros are an empty licence string
  program.forEach(([opcode, destination, source, offset, constant], at) => {
    code.writeUInt8(opcode, 8 * at);
    code.writeUInt8(destination | (source << 4), 8 * at + 1);
    code.writeInt16LE(offset, 8 * at + 2);
    code.writeInt32LE(constant, 8 * at + 4);
  });
  const address = BigInt(memmove(code, code, 0));
  const load = Buffer.alloc(LOAD.bytes);
  load.writeUInt32LE(BPF_PROG_TYPE_CGROUP_DEVICE, LOAD.type);
  load.writeUInt32LE(program.length, LOAD.count);
  load.writeBigUInt64LE(address, LOAD.instructions);
  load.writeBigUInt64LE(address + BigInt(8 * program.length), LOAD.license);
  load.write("gpuslice", LOAD.name);
  const programFd = bpf(SYS_BPF, BPF_PROG_LOAD, load, load.length);
  code.fill(0); // keeps the buffer from being collected before the kernel has read it
  try {
    withFile(directory, "r", (cgroupFd) => {
      const attach = Uint32Array.of(cgroupFd, programFd, BPF_CGROUP_DEVICE, BPF_F_ALLOW_MULTI);
      bpf(SYS_BPF, BPF_PROG_ATTACH, attach, attach.byteLength);
    });
  } finally {
    closeSync(programFd);
  }
}

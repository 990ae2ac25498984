// Packs dist/gpuslice for this machine's architecture: `npm run package [-- deb rpm tar]`.
import { execFileSync, spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import * as fs from "node:fs";
import { machine } from "node:os";
import { join } from "node:path";
import { messageOf } from "../hook/base/errors.js";
import { description, license, version } from "../package.json";
import { ROOT } from "./build-modules.js";
import { EXECUTABLE, packedFiles, read, writeFiles } from "./stage.js";

/** `make` works in an empty directory, and returns the name of the package that it left there. */
type Format = Readonly<{ tool: string; from: string; make: (work: string) => string }>;

const DIST = join(ROOT, "dist");
const DETAIL = "Limits the GPU memory and GPU time of a container or a job, with no daemon.";
const FORMATS: Readonly<Record<string, Format>> = {
  deb: { tool: "dpkg-deb", from: "dpkg", make: makeDeb },
  rpm: { tool: "rpmbuild", from: "rpm (Debian) or rpm-build (Red Hat)", make: makeRpm },
  tar: { tool: "tar", from: "tar", make: makeTarball },
};

function run(work: string, tool: string, ...args: readonly string[]): string {
  return execFileSync(tool, args, { cwd: work, encoding: "utf8", maxBuffer: 64 << 20 });
}

function neededGlibc(): string {
  const minors = [...run(ROOT, "objdump", "-p", EXECUTABLE).matchAll(/GLIBC_2\.(\d+)/g)];
  return `2.${Math.max(...minors.map(([, minor]) => Number(minor)))}`;
}

function makeDeb(work: string): string {
  const architecture = process.arch === "x64" ? "amd64" : process.arch;
  const files = packedFiles("/usr", "vendor-completions");
  const bytes = files.reduce((sum, { content }) => sum + content.length, 0);
  const control = `Package: gpuslice
Version: ${version}
Architecture: ${architecture}
Maintainer: The gpuslice project
Installed-Size: ${Math.ceil(bytes / 1024)}
Depends: libc6 (>= ${neededGlibc()}), libgcc-s1 | libgcc1, libstdc++6
Section: admin
Priority: optional
Description: ${description}
 ${DETAIL}
`;
  writeFiles(join(work, "root/usr"), files);
  writeFiles(join(work, "root/DEBIAN"), [
    { path: "control", content: control, mode: 0o644 },
    { path: "postinst", content: read("packaging/after-install.sh"), mode: 0o755 },
    { path: "prerm", content: read("packaging/before-remove.sh"), mode: 0o755 },
  ]);
  const name = `gpuslice_${version}_${architecture}.deb`;
  run(work, "dpkg-deb", "--root-owner-group", "-Zgzip", "-z6", "--build", "root", name);
  return name;
}

function makeRpm(work: string): string {
  const files = packedFiles("/usr");
  const script = (name: string): string => read("packaging", name).toString().replaceAll("%", "%%");
  const name = `gpuslice-${version}-1.${machine()}.rpm`;
  // Stripping, which rpmbuild does by default, would cut the program out of the executable.
  const spec = `%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio
Name: gpuslice
Version: ${version}
Release: 1
License: ${license}
Summary: ${description}
%description
${DETAIL}
%install
cp -a "%{_topdir}/usr" "%{buildroot}"
%post
${script("after-install.sh")}
%preun
${script("before-remove.sh")}
%files
%defattr(-,root,root)
/usr/share/gpuslice
/usr/share/doc/gpuslice
${files.flatMap(({ path }) => (path.includes("/gpuslice/") ? [] : `/usr/${path}`)).join("\n")}
`;
  writeFiles(join(work, "usr"), files);
  fs.writeFileSync(join(work, "gpuslice.spec"), spec);
  const macros = { _topdir: work, _rpmdir: work, _dbpath: join(work, "db"), _rpmfilename: name };
  const defines = Object.entries(macros).map(([key, value]) => `--define=${key} ${value}`);
  run(work, "rpmbuild", "-bb", "--quiet", ...defines, "gpuslice.spec");
  return name;
}

function makeTarball(work: string): string {
  const top = `gpuslice-${version}-linux-${machine()}`;
  writeFiles(join(work, top), packedFiles("/usr/local"));
  run(work, "tar", "--owner=0", "--group=0", "--sort=name", "-czf", `${top}.tar.gz`, top);
  return `${top}.tar.gz`;
}

function formatNamed(name: string): Format {
  const format = FORMATS[name];
  if (format === undefined) {
    throw new Error(`there is no format "${name}"; choose from ${Object.keys(FORMATS).join(", ")}`);
  }
  if (spawnSync(format.tool, ["--version"]).error !== undefined) {
    throw new Error(
      `${format.tool} is missing; install the package ${format.from}, or name other formats`,
    );
  }
  return format;
}

/** Returns the package's line for SHA256SUMS. */
function pack(format: Format): string {
  const work = fs.mkdtempSync(join(ROOT, "build/package-"));
  try {
    const name = format.make(work);
    fs.renameSync(join(work, name), join(DIST, name));
    console.log(`dist/${name}`);
    return `${createHash("sha256").update(read("dist", name)).digest("hex")}  ${name}\n`;
  } finally {
    fs.rmSync(work, { recursive: true });
  }
}

try {
  const named = process.argv.slice(2);
  const formats = (named.length > 0 ? named : Object.keys(FORMATS)).map(formatNamed);
  process.umask(0o022);
  fs.writeFileSync(join(DIST, "SHA256SUMS"), formats.map(pack).join(""));
} catch (error) {
  console.error(`Cannot make the packages: ${messageOf(error)}`);
  process.exitCode = 1;
}

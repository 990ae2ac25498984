// Lists the files of a package, with their paths below /usr or /usr/local, and writes them out.
import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { dirname, join } from "node:path";
import { gzipSync } from "node:zlib";
import { filesIn, ROOT } from "./build-modules.js";
import { manPage } from "./man-page.js";
import { thirdPartyNotices } from "./notices.js";

export type PackedFile = Readonly<{ path: string; content: string | Buffer; mode: number }>;

export const EXECUTABLE = join(ROOT, "dist/gpuslice");
// zsh loads the file as the body of the function that it calls for the first Tab.
const ZSH_FIRST_USE = '_gpuslice_yargs_completions "$@"\n';
const DOC = "share/doc/gpuslice";

/** Debian's zsh looks in a directory of its own for the completions of packages. */
export function packedFiles(prefix: string, zshDirectory = "site-functions"): PackedFile[] {
  const data = (path: string, content: string | Buffer): PackedFile => ({
    path,
    content,
    mode: 0o644,
  });
  const relocate = (text: Buffer): string =>
    text.toString().replaceAll("/usr/bin/gpuslice", `${prefix}/bin/gpuslice`);
  const units = filesIn("packaging").filter((name) => name.endsWith(".service"));
  const monitoring = filesIn("packaging").filter((name) => name.startsWith("monitoring/"));
  const page = manPage(
    (words) => runGpuslice([...words, "--help"]),
    read("docs/requests.md").toString(),
  );
  return [
    { path: "bin/gpuslice", content: fs.readFileSync(EXECUTABLE), mode: 0o755 },
    { path: "bin/gpuslice-runtime", content: read("build/native/gpuslice-runtime"), mode: 0o755 },
    ...units.map((name) => data(`lib/systemd/system/${name}`, relocate(read("packaging", name)))),
    data("share/man/man1/gpuslice.1.gz", gzipSync(page)),
    data("share/bash-completion/completions/gpuslice", runGpuslice(["completion"], "bash")),
    data(`share/zsh/${zshDirectory}/_gpuslice`, runGpuslice(["completion"], "zsh") + ZSH_FIRST_USE),
    ...filesIn("oci-config").map((name) =>
      data(`share/gpuslice/oci-config/${name}`, relocate(read("oci-config", name))),
    ),
    ...monitoring.map((name) => data(`share/gpuslice/${name}`, read("packaging", name))),
    ...filesIn("docs").map((name) => data(`${DOC}/docs/${name}`, read("docs", name))),
    ...fs
      .readdirSync(ROOT)
      .filter((name) => /^(README|SECURITY)\.md$|^LICENSE$/.test(name))
      .map((name) => data(`${DOC}/${name}`, read(name))),
    data(`${DOC}/THIRD-PARTY-NOTICES`, thirdPartyNotices()),
  ];
}

export function writeFiles(directory: string, files: readonly PackedFile[]): void {
  for (const { path, content, mode } of files) {
    fs.mkdirSync(dirname(join(directory, path)), { recursive: true });
    fs.writeFileSync(join(directory, path), content, { mode });
  }
}

export function read(...path: readonly string[]): Buffer {
  return fs.readFileSync(join(ROOT, ...path));
}

function runGpuslice(args: readonly string[], shell = "bash"): string {
  return execFileSync(EXECUTABLE, args, { encoding: "utf8", env: { SHELL: `/bin/${shell}` } });
}

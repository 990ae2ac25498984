// Installs the agent's systemd unit, on a host where no package has.
import { join } from "node:path";
import type { Host, Installer } from "./installer.js";
import { UNIT_DIRECTORIES } from "./systemd.js";

const UNIT = "gpuslice-agent.service";
/** Not in /etc, which is for the administrator's own copy (`systemctl edit --full`). */
const UNIT_PATH = join("/usr/local/lib/systemd/system", UNIT);
const ENABLING_LINK = join("/etc/systemd/system/multi-user.target.wants", UNIT);

export const agent: Installer = {
  name: "agent",
  describe: "The agent, as a systemd service",
  options: {},
  installOptions: {},

  install(host) {
    const executable = host.executable();
    const config = host.config === undefined ? [] : ["--config", host.config];
    const command = [executable.path, ...config, "agent"].map(quoteForSystemd).join(" ");
    const content = host
      .asset(UNIT)
      .toString()
      .replace(/^ExecStart=.*/m, () => `ExecStart=${command}`);
    const [first, ...others] = unitFiles(host);
    const isPackaged = first !== UNIT_PATH && first && host.readText(first) === content;
    const isOverridden = first?.startsWith("/etc/") && !isPackaged;
    return [
      ...executable.changes,
      ...(isPackaged && !others.includes(UNIT_PATH) ? [] : [{ path: UNIT_PATH, content }]),
      ...(isOverridden ? [`${first} takes precedence over it, and was left alone.`] : []),
      "Run `sudo systemctl daemon-reload`, then `sudo systemctl enable --now gpuslice-agent`.",
      "If the agent is running already, restart it.",
    ];
  },

  uninstall(host) {
    const other = unitFiles(host).find((path) => path !== UNIT_PATH);
    const unit = { path: UNIT_PATH, content: undefined };
    if (other !== undefined) {
      return [unit, `${other} stays. Run \`sudo systemctl disable --now gpuslice-agent\`.`];
    }
    const stop = "Run `sudo systemctl stop gpuslice-agent`, then `sudo systemctl daemon-reload`.";
    return unitFiles(host).length === 0
      ? []
      : [{ path: ENABLING_LINK, content: undefined }, unit, stop];
  },
};

function unitFiles(host: Host): string[] {
  return UNIT_DIRECTORIES.map((directory) => join(directory, UNIT)).filter(
    (path) => host.readText(path) !== undefined,
  );
}

/** See "Command lines" in systemd.service(5). Variables are expanded in all words but the first. */
function quoteForSystemd(word: string, index: number): string {
  if (/^[\w/.-]+$/.test(word)) return word;
  return JSON.stringify(word).replace(index === 0 ? /%/g : /[%$]/g, "$&$&");
}

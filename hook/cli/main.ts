import { reportFailure } from "../base/errors.js";
import { noteInheritedDescriptors } from "../linux/exec.js";

noteInheritedDescriptors(); // before any library opens one
import("./parser.js").then(({ runCli }) => runCli(process.argv.slice(2))).catch(reportFailure);

// The entry point of the command line. The parser is imported dynamically, so that no library runs
// before the inherited file descriptors have been recorded.
import { reportFailure } from "../base/errors.js";
import { noteInheritedDescriptors } from "../linux/exec.js";
import { tolerateDeletedWorkingDirectory } from "../linux/working-directory.js";

noteInheritedDescriptors();
tolerateDeletedWorkingDirectory();
import("./parser.js").then(({ runCli }) => runCli(process.argv.slice(2))).catch(reportFailure);

// `gpuslice uninstall ENGINE`: the reverse of `install`, with which it shares its code.
import { setupCommand } from "./install.js";

export default setupCommand("uninstall", "Take gpuslice out of an engine's config");

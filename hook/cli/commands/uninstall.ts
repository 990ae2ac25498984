import { setupCommand } from "./install.js";

export default setupCommand("uninstall", "Take gpuslice out of an engine's config");

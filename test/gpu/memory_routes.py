"""The routes to video memory that programs/routes.cu knows."""

# A full card refuses each of these.
DEVICE_ROUTES = [
    "malloc",
    "small",
    "pitched",
    "array",
    "mipmap",
    "async",
    "pool",
    "mapped",
    "mapped-released",
    "graph",
    "stack",
    "heap",
    "contexts",
]
# It never refuses managed memory.
ROUTES = [*DEVICE_ROUTES, "managed"]

//! Which generated file a name belongs in.

/// Each file, with the words that claim a name for it. The first match wins.
#[rustfmt::skip]
const AREAS: &[(&str, &[&str])] = &[
    ("endpoint", &["logicalendpoint", "clique", "fabriccluster"]),
    ("multicast", &["multicast"]),
    ("green_context", &["greenctx", "devresource", "smresource", "workqueue", "resourceabi"]),
    ("interop", &["graphics", "external", "extmemory", "extsem", "nvscisync", "cleventflags", "clcontext"]),
    ("graph", &["graph", "node", "userobject"]),
    ("tools", &["coredump", "checkpoint", "processstate", "culog"]),
    ("error", &["curesult", "cugeterror"]),
    ("launch", &["launch", "func", "occupancy", "cuparam", "hostfn", "hosttask", "cluster", "shared"]),
    ("stream", &["stream", "event", "accessp", "synchronizationpolicy", "capture"]),
    ("memory_pool", &["mempool", "memorypool", "memallocasync", "memfreeasync", "frompool"]),
    ("copy", &["memcpy", "memset", "decompress", "offset3d", "extent3d"]),
    ("tensor_map", &["tensormap"]),
    ("array", &["array"]),
    ("texture", &["cutex", "cudatexture", "surf", "resource", "cutrs", "addressmode", "filtermode"]),
    ("module", &["cumod", "culib", "cukern", "culink", "cujit"]),
    ("context", &["ctx", "context", "culimit", "affinity", "cucig"]),
    ("device", &["cudevice", "devprop", "uuid", "compute", "atomic", "async", "rdma"]),
    ("memory", &["mem", "pointer", "ipc"]),
];

/// The file for a name that no word claims.
const FALLBACK: &str = "driver";

/// The area of a function, type or constant.
pub fn of(name: &str) -> &'static str {
    let name = name.replace('_', "").to_lowercase();
    // Too many other words occur in the names of the memory functions.
    let is_memory = name.starts_with("cumem") || name.starts_with("cudeviceptr");
    AREAS
        .iter()
        .filter(|(area, _)| !is_memory || matches!(*area, "memory_pool" | "copy"))
        .find(|(_, words)| words.iter().any(|word| name.contains(word)))
        .map_or(if is_memory { "memory" } else { FALLBACK }, |(area, _)| {
            area
        })
}

//! How much memory the process may have: the machine's, or the lowest limit along its own cgroup.

use std::fs;
use std::path::Path;

use sysinfo::{MemoryRefreshKind, System};

pub(crate) fn total_bytes() -> u64 {
    let mut system = System::new();
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let read = |path: &Path| Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned());
    cgroup_limit(read).unwrap_or(u64::MAX).min(system.total_memory())
}

/// A limit holds for all groups below it, so every group up to the mount point counts.
fn cgroup_limit(read: impl Fn(&Path) -> Option<String>) -> Option<u64> {
    let groups = read(Path::new("/proc/self/cgroup"))?;
    let mounts = read(Path::new("/proc/self/mountinfo"))?;
    let lowest = |mount: Mount| {
        // A container may see its own group mounted under another name. The mount point's limit still applies.
        let below = Path::new(mount.own_group(&groups)?).strip_prefix(&mount.root).unwrap_or(Path::new(""));
        let file = if mount.is_v2 { "memory.max" } else { "memory.limit_in_bytes" };
        let limit = |group| read(&Path::new(&mount.point).join(group).join(file))?.trim().parse::<u64>().ok();
        below.ancestors().filter_map(limit).min()
    };
    mounts.lines().filter_map(Mount::parse).filter_map(lowest).min()
}

/// A mounted hierarchy that can limit memory.
struct Mount {
    /// The group that appears at `point`.
    root: String,
    point: String,
    is_v2: bool,
}

fn names_memory(list: &str) -> bool {
    list.split(',').any(|name| name == "memory")
}

impl Mount {
    /// Reads a line of `mountinfo`.
    fn parse(line: &str) -> Option<Self> {
        let (place, file_system) = line.split_once(" - ")?;
        let is_v2 = match file_system.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => true,
            ["cgroup", _, options, ..] if names_memory(options) => false,
            _ => return None,
        };
        let mut paths = place.split(' ').skip(3).map(|path| path.replace(r"\040", " ").replace(r"\134", r"\"));
        Some(Self { root: paths.next()?, point: paths.next()?, is_v2 })
    }

    /// The process's group in this hierarchy, from lines such as `4:memory:/a/b`.
    fn own_group<'a>(&self, groups: &'a str) -> Option<&'a str> {
        groups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let is_ours = if self.is_v2 { controllers.is_empty() } else { names_memory(controllers) };
            is_ours.then_some(path)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const V2: &str = "30 23 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate";

    fn limit(groups: &str, mounts: &str, files: &[(&str, &str)]) -> Option<u64> {
        let own = [("/proc/self/cgroup", groups), ("/proc/self/mountinfo", mounts)];
        cgroup_limit(|path| {
            own.iter().chain(files).find(|(name, _)| Path::new(name) == path).map(|(_, text)| format!("{text}\n"))
        })
    }

    #[test]
    fn the_lowest_limit_from_the_own_group_up_counts() {
        let with = |slice, service| {
            let files = [("/cg/a/memory.max", slice), ("/cg/a/b/memory.max", service), ("/cg/a/c/memory.max", "1")];
            limit("0::/a/b", V2, &files)
        };
        assert_eq!([with("max", "500"), with("300", "500"), with("300", "max")], [Some(500), Some(300), Some(300)]);
        assert_eq!(with("max", "max"), None);
    }

    #[test]
    fn version_1_is_read_where_its_memory_controller_is_mounted() {
        let mounts = format!(
            "{V2}\n31 23 0:27 /docker/x /cpu rw - cgroup cgroup rw,cpu\n\
             32 23 0:28 /docker/x /my\\040memory rw - cgroup cgroup rw,memory"
        );
        let files = [
            ("/my memory/memory.limit_in_bytes", "9223372036854771712"),
            ("/my memory/inner/memory.limit_in_bytes", "700"),
            ("/cpu/memory.limit_in_bytes", "1"),
        ];
        assert_eq!(limit("5:cpu:/docker/x\n4:memory:/docker/x/inner\n0::/", &mounts, &files), Some(700));
    }

    #[test]
    fn a_container_finds_its_limit_at_the_mount_point() {
        for groups in ["0::/", "0::/not/mounted/here"] {
            assert_eq!(limit(groups, V2, &[("/cg/memory.max", "512")]), Some(512));
        }
        assert_eq!(limit("nonsense", "nonsense - cgroup2", &[]), None);
    }
}

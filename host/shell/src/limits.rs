//! Keeps a command from taking the machine.
//!
//! A control group would need rights that most users lack, and the kernel's own limit on memory is for one process
//! and breaks runtimes that reserve a large address space. So a command's processes are measured as they run.

use std::fs;
use std::num::NonZeroU32;
use std::sync::LazyLock;
use std::time::Duration;

const DEFAULT_PROCESSES: u32 = 2048;
const DEFAULT_FILE_MIB: u32 = 4096;
const INTERVAL: Duration = Duration::from_millis(100);

/// Half of the machine's.
static DEFAULT_MEMORY_KIB: LazyLock<u64> = LazyLock::new(|| {
    fs::read_to_string("/proc/meminfo")
        .ok()
        .and_then(|text| field(&text, "MemTotal:"))
        .map_or(u64::MAX, |all| all / 2)
});

/// Before Linux 5.14, the kernel's limit on processes counts all of the user's, in any namespace.
static COUNTS_BY_NAMESPACE: LazyLock<bool> = LazyLock::new(|| {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    release.split(['.', '-']).map_while(|number| number.parse::<u32>().ok()).ge([5, 14])
});

/// For a command and all that it starts, together.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    memory_kib: u64,
    /// Threads count.
    processes: u64,
    /// Of each file.
    pub(crate) file_bytes: u64,
}

impl Limits {
    pub(crate) fn new(
        memory_mib: Option<NonZeroU32>,
        processes: Option<NonZeroU32>,
        file_mib: Option<NonZeroU32>,
    ) -> Self {
        Self {
            memory_kib: memory_mib.map_or(*DEFAULT_MEMORY_KIB, |mib| u64::from(mib.get()) << 10),
            processes: processes.map_or(DEFAULT_PROCESSES, NonZeroU32::get).into(),
            file_bytes: u64::from(file_mib.map_or(DEFAULT_FILE_MIB, NonZeroU32::get)) << 20,
        }
    }

    /// A script that starts its arguments inside the sandbox. It stops a fork bomb between two measurements.
    pub(crate) fn backstop(&self) -> Option<String> {
        COUNTS_BY_NAMESPACE
            .then(|| format!("ulimit -u {} 2>/dev/null; exec \"$@\"", 2 * self.processes))
    }

    /// Completes when the tree of processes under `root` passes a limit, and says which.
    pub(crate) async fn exceeded(self, root: u32) -> String {
        loop {
            tokio::time::sleep(INTERVAL).await;
            if let Ok(Some((excess, key))) =
                tokio::task::spawn_blocking(move || self.excess(root)).await
            {
                return format!(
                    "The command was killed, because it had more than {excess}. The user can raise `{key}` under [shell]."
                );
            }
        }
    }

    fn excess(&self, root: u32) -> Option<(String, &'static str)> {
        let (mut found, mut next, mut threads) = (vec![root], 0, 0);
        while let Some(id) = found.get(next) {
            for thread in fs::read_dir(format!("/proc/{id}/task")).into_iter().flatten().flatten() {
                let children =
                    fs::read_to_string(thread.path().join("children")).unwrap_or_default();
                found.extend(children.split_whitespace().flat_map(str::parse::<u32>));
                threads += 1;
            }
            next += 1;
            if threads + (found.len() - next) as u64 > self.processes {
                return Some((
                    format!("{} processes and threads", self.processes),
                    "max_processes",
                ));
            }
        }
        let kib = |id: &u32, file: &str, keys: [&str; 3]| {
            let text = fs::read_to_string(format!("/proc/{id}/{file}")).ok()?;
            keys.iter().map(|key| field(&text, key)).sum::<Option<u64>>()
        };
        let resident = |id| kib(id, "status", ["RssAnon:", "RssShmem:", "VmSwap:"]);
        // It counts a page that forked processes share only once, but is slow to read.
        let proportional = |id| {
            kib(id, "smaps_rollup", ["Pss_Anon:", "Pss_Shmem:", "SwapPss:"])
                .or_else(|| resident(id))
        };
        let is_over = found.iter().filter_map(resident).sum::<u64>() > self.memory_kib
            && found.iter().filter_map(proportional).sum::<u64>() > self.memory_kib;
        is_over.then(|| (format!("{} MiB of memory", self.memory_kib >> 10), "max_memory_mib"))
    }
}

/// The number after `key` in a file of `/proc`.
fn field(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}

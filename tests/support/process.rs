//! What Linux tells of a running process.

#![allow(dead_code, reason = "the benchmarks use the rest")]

use std::fs;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::process::Child;

/// On a CPU, of all its threads.
pub(crate) fn cpu_time(process: &Child) -> Duration {
    let threads = fs::read_dir(format!("/proc/{}/task", process.id().unwrap())).unwrap();
    let statistics =
        threads.flat_map(|thread| fs::read_to_string(thread?.path().join("schedstat")));
    Duration::from_nanos(statistics.map(|line| first_number(&line)).sum())
}

pub(crate) fn resident_mib(process: &Child) -> f64 {
    status_mib(process, "VmRSS:")
}

pub(crate) fn peak_mib(process: &Child) -> f64 {
    status_mib(process, "VmHWM:")
}

fn status_mib(process: &Child, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id().unwrap())).unwrap();
    first_number(status.split_once(field).unwrap().1) as f64 / 1024.0
}

pub(crate) fn descriptors(process: &Child) -> usize {
    fs::read_dir(format!("/proc/{}/fd", process.id().unwrap())).unwrap().count()
}

/// For this process, which is both ends of every connection but the proxy's.
pub(crate) fn allow_many_sockets() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
}

fn first_number(text: &str) -> u64 {
    text.split_whitespace().next().unwrap().parse().unwrap()
}

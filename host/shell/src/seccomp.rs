//! Shuts the ways out that namespaces leave open: above all, a Unix socket in a granted folder.

use std::io;

/// The filter as the kernel takes it.
#[cfg(target_os = "linux")]
pub(crate) fn filter() -> io::Result<Vec<u8>> {
    let program = compile().map_err(io::Error::other)?;
    let bytes = |op: seccompiler::sock_filter| {
        [&op.code.to_ne_bytes()[..], &[op.jt, op.jf], &op.k.to_ne_bytes()].concat()
    };
    Ok(program.into_iter().flat_map(bytes).collect())
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn filter() -> io::Result<Vec<u8>> {
    Err(io::Error::other("it needs Linux"))
}

#[cfg(target_os = "linux")]
fn compile() -> Result<seccompiler::BpfProgram, seccompiler::BackendError> {
    use seccompiler::SeccompCmpOp::{MaskedEq, Ne};
    use seccompiler::{
        SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule,
    };

    /// On x86-64 each call has a second number, with this bit set.
    const X32: i64 = 0x4000_0000;
    const SOCKET_TYPE_BITS: u64 = 0xf;

    let argument = |at, test, value: i32| {
        SeccompCondition::new(at, SeccompCmpArgLen::Dword, test, value as u64)
    };
    let families =
        [libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK].map(|family| argument(0, Ne, family));
    let other_family = SeccompRule::new(families.into_iter().collect::<Result<_, _>>()?)?;
    // One of such a pair can still send to any path.
    let datagrams = [libc::SOCK_DGRAM, libc::SOCK_RAW]
        .map(|kind| SeccompRule::new(vec![argument(1, MaskedEq(SOCKET_TYPE_BITS), kind)?]));
    let refused = [
        (libc::SYS_socket, vec![other_family]),
        (libc::SYS_socketpair, datagrams.into_iter().collect::<Result<_, _>>()?),
        // It opens sockets with no system call.
        (libc::SYS_io_uring_setup, Vec::new()),
        // The user's keyring has no namespace.
        (libc::SYS_keyctl, Vec::new()),
        (libc::SYS_add_key, Vec::new()),
        (libc::SYS_request_key, Vec::new()),
    ];
    let rules =
        refused.into_iter().flat_map(|(call, rules)| [(call | X32, rules.clone()), (call, rules)]);
    let refusal = SeccompAction::Errno(libc::EPERM as u32);
    SeccompFilter::new(
        rules.collect(),
        SeccompAction::Allow,
        refusal,
        std::env::consts::ARCH.try_into()?,
    )?
    .try_into()
}

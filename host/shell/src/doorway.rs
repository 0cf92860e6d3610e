//! Opens one port in a sandbox's own network, whose connections come to this process.

use std::io::{self, PipeReader, PipeWriter};
use std::net::TcpListener;

use serde::Deserialize;

use crate::spawn::Program;

/// The sandbox waits until this is dropped.
pub(crate) struct Doorway {
    port: u16,
    facts: PipeReader,
    _hold: PipeWriter,
}

#[derive(Deserialize)]
struct Facts {
    #[serde(rename = "child-pid")]
    first_process: u32,
}

impl Doorway {
    pub(crate) fn plan(bubblewrap: &mut Program, port: u16) -> io::Result<Self> {
        let ((facts, told), (held, hold)) = (io::pipe()?, io::pipe()?);
        let (told, held) = (bubblewrap.pass(told.into()), bubblewrap.pass(held.into()));
        bubblewrap.add(&[&"--info-fd", &told, &"--block-fd", &held]);
        Ok(Self { port, facts, _hold: hold })
    }

    /// The program must have been started and dropped.
    pub(crate) fn open(&self) -> io::Result<TcpListener> {
        let facts = Facts::deserialize(&mut serde_json::Deserializer::from_reader(&self.facts))?;
        listen_beside(facts.first_process, self.port)
    }
}

/// A socket stays in the network where it was made. Only a process with one thread may enter a user namespace, so a
/// child makes it and hands it over.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "the standard library has no safe form of these steps")]
fn listen_beside(process: u32, port: u16) -> io::Result<TcpListener> {
    use std::io::{IoSlice, IoSliceMut};
    use std::mem::MaybeUninit;
    use std::net::Ipv4Addr;
    use std::os::fd::{AsFd, AsRawFd};
    use std::os::unix::process::CommandExt;

    use rustix::net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
    };

    const SPACE: usize = rustix::cmsg_space!(ScmRights(1));

    let network = std::fs::File::open(format!("/proc/{process}/ns/net"))?;
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    let mut child = std::process::Command::new("/bin/true");
    // SAFETY: between fork and its exit the child makes only system calls, and allocates nothing.
    unsafe {
        child.pre_exec(move || {
            let owner = libc::ioctl(network.as_raw_fd(), libc::NS_GET_USERNS);
            if libc::setns(owner, libc::CLONE_NEWUSER) != 0
                || libc::setns(network.as_raw_fd(), libc::CLONE_NEWNET) != 0
            {
                return Err(io::Error::last_os_error());
            }
            // Its loopback interface may not be up yet, and it has no other.
            let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port))?;
            let (mut space, handles) = ([MaybeUninit::uninit(); SPACE], [listener.as_fd()]);
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(&handles));
            sendmsg(&theirs, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
            libc::_exit(0)
        });
    }
    child.status()?;
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(
        &ours,
        &mut [IoSliceMut::new(&mut [0])],
        &mut control,
        RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT,
    )?;
    let listener = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut handles) => handles.next(),
        _ => None,
    });
    listener.map(TcpListener::from).ok_or_else(|| io::Error::other("its port was not handed over"))
}

#[cfg(not(target_os = "linux"))]
fn listen_beside(_: u32, _: u16) -> io::Result<TcpListener> {
    Err(io::Error::other("it needs Linux"))
}
